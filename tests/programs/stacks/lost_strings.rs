// Loses blocks that the standard library allocates, many frames below the program's own.
use std::hint::black_box;
use std::mem::forget;

#[derive(Clone)]
struct Order(String);

#[inline(never)]
fn remember(name: &str) {
    forget(black_box(name.to_string())); // remember
}

fn main() {
    remember(&"x".repeat(3000)); // main
    forget(black_box(Order("y".repeat(2000)).clone()));
}
