// Tells the user's own frames from those of libraries and interpreters, and shows stacks.

// Whose code a frame is in, as analysis/origins.py numbers it. A higher origin tells more.
const ORIGIN = { interpreter: 0, standard: 1, common: 2, package: 3, own: 4 };
const FRAMES_PER_NAME = 3;
const LANGUAGE_TAGS = { python: "Python", generated: "generated" };

// The frames of a stack with the highest origin on it. Scripts are judged apart from native code.
// analysis/folding.py makes the same choice for the other views, and explains it.
function ownFrames(frames) {
  const highest = (some) => Math.max(ORIGIN.interpreter, ...some.map((frame) => frame.origin));
  const best = highest(frames),
    ofScripts = highest(frames.filter((frame) => frame.isScript));
  const leastOfScripts = Math.max(ofScripts < ORIGIN.package ? best : ofScripts, ORIGIN.standard);
  return frames.filter(
    (frame) => frame.origin >= (frame.isScript ? leastOfScripts : Math.max(best, ORIGIN.common)),
  );
}

// The frames by which a site is named: its innermost own ones, with a script among them if there is
// one. If those only start the program, the library's function that allocated comes before them.
function namingFrames(frames) {
  const own = ownFrames(frames);
  if (!own.length) return frames.slice(0, FRAMES_PER_NAME);
  const library =
    own.every((frame) => frame.isStart) &&
    frames
      .slice(0, frames.indexOf(own[0]))
      .find((frame) => frame.origin > ORIGIN.standard && !frame.isStart);
  if (library) return [library, own[0]];
  const script = own.findIndex((frame) => frame.isScript);
  return script < FRAMES_PER_NAME
    ? own.slice(0, FRAMES_PER_NAME)
    : [...own.slice(0, FRAMES_PER_NAME - 1), own[script]];
}

// analysis/search.py searches the same texts, for `top` and for the files of the Save menu.
function frameHas(frame, search) {
  return `${frame.plainName}\n${frame.title}\n${frame.file ?? ""}:${frame.line ?? ""}\n${frame.module ?? ""}`
    .toLowerCase()
    .includes(search);
}

// Where a frame is: "file.c:12", or else its module, unless the frame is already named after that.
function sourcePlace(frame) {
  if (!frame.file) return frame.name.startsWith(`${frame.module}+`) ? "" : (frame.module ?? "");
  // The name of a package's main file says nothing without its folder.
  const parts = frame.file.split("/");
  const shown = parts.slice(/^(__init__\.py|index\.js|mod\.rs)$/.test(parts.at(-1)) ? -2 : -1);
  return shown.join("/") + (frame.line ? `:${frame.line}` : "");
}

// A place as an element that can wrap, but never within or before its line number.
function placeText(place) {
  const [, start, end] = place.match(/^(.*?)(.{0,12}:\d+)?$/su);
  return [start, end && h("span.unbroken", end)];
}

function languageTag({ language }) {
  return language in LANGUAGE_TAGS && h(`span.chip.${language}`, LANGUAGE_TAGS[language]);
}

// Switches between showing and hiding an interpreter's own frames, in a process that runs scripts.
function interpreterToggle(profile) {
  return (
    profile.hasScripts &&
    link(
      "a.plain",
      { frames: view.frames ? null : "all", zoom: null },
      `${view.frames ? "Hide" : "Show"} the interpreter`,
    )
  );
}

// The user's own frames stand out, and have their whole names. Those of a standard library can fill
// a screen, so they are shown only in a tooltip.
function stackList(frames) {
  if (!frames.length) return h("p.quiet", "No stack was recorded.");
  const own = new Set(ownFrames(frames));
  const entry = (frame) =>
    h(
      own.has(frame) || !own.size ? "li" : "li.quiet",
      h(
        "span",
        h(
          "code",
          { title: frame.title },
          frame.origin <= ORIGIN.standard ? frame.name : (frame.title ?? frame.name),
        ),
        languageTag(frame),
      ),
      h("span.place", { title: frame.file }, placeText(sourcePlace(frame))),
    );
  return h("ol.stack", frames.map(entry));
}
