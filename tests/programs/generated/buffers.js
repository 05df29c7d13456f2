// Keeps native memory from a JavaScript function, and then waits until its input is closed.
const kept = [];

function keepBuffer() {
  kept.push(Buffer.allocUnsafeSlow(777_777));
}

function handleOrder() {
  keepBuffer();
}

process.stdin.on("data", () => {
  for (let order = 0; order < 20; order++) handleOrder();
  console.log("allocated");
});
console.log("started");
