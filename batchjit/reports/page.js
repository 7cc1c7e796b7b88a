"use strict";
// Names and diagnostics reach the page only as text nodes.
const $ = (selector) => document.querySelector(selector);
const data = JSON.parse($("#data").textContent);
const { summary } = data;
const ran = data.jobs.filter((job) => job.worker);
const byId = new Map(ran.map((job) => [job.id, job]));
const path = data.critical.map((id) => byId.get(id));
const ROWS_AT_A_TIME = 200;

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

function fill(parent, children) {
  parent.replaceChildren();
  for (const child of children) parent.append(child);
}

const sum = (numbers) => numbers.reduce((total, each) => total + each, 0);
const percent = (part, whole) => `${(100 * part) / (whole || 1)}%`;
const count = (number) => number.toLocaleString("en");
const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const collator = new Intl.Collator("en", { numeric: true });
const colour = (job) => (job.status === "failed" ? "failed" : job.pch || job.kind);

function time(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 600) return `${seconds.toPrecision(3)} s`;
  return `${(seconds / 60).toFixed(1)} min`;
}

function size(bytes) {
  const power = [3, 2, 1].find((each) => bytes >= 1024 ** each);
  return power ? `${(bytes / 1024 ** power).toFixed(1)} ${" KMG"[power]}iB` : `${bytes} B`;
}

function overview() {
  document.title = `${data.name}: ${data.state}`;
  $("h1").textContent = data.name;
  $("#state").textContent = $("#state").dataset.state = data.state;
  const tools = Object.entries(data.toolchain).map((pair) => pair.join(" "));
  $("#toolchain").textContent = ["batchjit", ...tools].join(" \u00b7 ");
  const planned = data.jobs.filter((job) => job.status === "would run" && job.kind === "compile");
  const compiles = summary.compiled + summary.cached + planned.length;
  const hits = compiles ? `${Math.floor((100 * summary.cached) / compiles)}%` : "\u2013";
  const workers = counted(new Set(ran.map((job) => job.worker)).size, "worker");
  const work = time(sum(ran.map((job) => job.seconds)));
  const output = data.sizes.length ? size(sum(data.sizes)) : "\u2013";
  const kept = summary.reused ? `${count(summary.reused)} with unchanged code, ` : "";
  const tiles = [
    ["Time", time(summary.seconds), ran.length ? `${work} on ${workers}` : "no job ran"],
    ["Compiled", count(summary.compiled), `${kept}${count(summary.linked)} linked, ${count(summary.failed)} failed`],
    ["Cache hits", hits, `${count(summary.cached)} of ${counted(compiles, "compile")}`],
    ["PCH uses", count(summary.pch.used), `${counted(summary.pch.created, "PCH")} made`],
    ["Critical path", time(sum(path.map((job) => job.seconds))), counted(path.length, "job")],
    ["Output", output, counted(data.sizes.length, "fatbin")],
  ];
  fill($("#tiles"), tiles.map(([name, value, note]) =>
    element("div", "tile", element("div", "quiet", name), element("b", "", value), element("div", "quiet", note))));
}

function list(section, items) {
  $(section).hidden = !items.length;
  fill($(`${section} .list`), items);
}

function message({ severity, place, text, affected }) {
  return element("div", `message ${severity}`,
    element("b", "", severity), place, element("pre", "", text), element("div", "quiet", affected));
}

function meter(name, kind, part, whole, note) {
  const level = element("div", kind);
  level.style.width = percent(Math.min(part, whole), whole);
  const label = element("span", "", name);
  label.title = name;
  return element("div", "meter", label, element("div", "track", level), element("span", "quiet", note));
}

function heap() {
  const pchs = new Map();
  for (const job of ran.filter((each) => each.pch)) {
    if (!pchs.has(job.pch_creator)) pchs.set(job.pch_creator, { job, uses: 0 });
    pchs.get(job.pch_creator).uses += job.pch === "used";
  }
  const sorted = [...pchs.values()].sort((a, b) => b.job.pch_heap_bytes - a.job.pch_heap_bytes);
  const largest = sorted[0]?.job.pch_heap_bytes;
  // A `watch` rebuild that only uses earlier PCHs sets no heap.
  const { heap_bytes: whole, resized } = summary.pch;
  $("#heap .quiet").textContent = !whole ? "what each PCH needs" :
    `what each PCH needs of the ${size(whole)} heap${resized ? `, resized ${counted(resized, "time")}` : ""}`;
  list("#heap", sorted.map(({ job, uses }) => meter(
    job.title.replace("compile ", ""), "created", job.pch_heap_bytes, whole || largest,
    `${size(job.pch_heap_bytes)}, ${counted(uses, "use")}`)));
}

function timeline() {
  $("#timeline").hidden = !ran.length;
  const end = ran.reduce((last, job) => Math.max(last, job.start + job.seconds), summary.seconds);
  const names = [...new Set(ran.map((job) => job.worker))].sort(collator.compare);
  const lanes = new Map(names.map((name) => [name, element("div", "lane")]));
  const critical = new Set(path), jobOf = new Map(), ticks = element("div", "");
  for (const job of ran) {
    const bar = element("div", `bar ${colour(job)}${critical.has(job) ? " critical" : ""}`);
    bar.style.left = percent(job.start, end);
    bar.style.width = percent(job.seconds, end);
    lanes.get(job.worker).append(bar);
    jobOf.set(bar, job);
  }
  $(".chart").style.setProperty("--lane", `${names.length > 24 ? 14 : names.length > 8 ? 20 : 30}px`);
  fill($("#workers"), names.map((name) => element("div", "", name)));
  fill($("#lanes"), [ticks, ...lanes.values()]);

  function scale() {
    const scroller = $("#scroller"), zoom = 2 ** $("#zoom").value, view = scroller.clientWidth;
    const middle = (scroller.scrollLeft + view / 2) / scroller.scrollWidth;
    const pixelsPerSecond = (view * zoom) / end;
    $("#lanes").style.width = percent(zoom, 1);
    $("#lanes").classList.toggle("dense", (view * zoom * names.length) / ran.length < 12);
    for (const [bar, job] of jobOf) {
      bar.textContent = job.seconds * pixelsPerSecond > 56 ? job.title.replace(/^\w+ /, "") : "";
    }
    const least = 90 / pixelsPerSecond, decade = 10 ** Math.floor(Math.log10(least));
    const step = [1, 2, 5, 10].map((each) => each * decade).find((each) => each >= least);
    fill(ticks, Array.from({ length: Math.ceil(end / step - 0.4) }, (_, number) => {
      const tick = element("div", "tick", `${+(number * step).toPrecision(6)} s`);
      tick.style.left = percent(number * step, end);
      return tick;
    }));
    scroller.scrollLeft = middle * scroller.scrollWidth - view / 2;
  }
  if (ran.length) {
    scale();
    $("#zoom").oninput = window.onresize = scale;
  }

  const tip = $("#tip");
  $("#lanes").onmouseleave = () => (tip.hidden = true);
  $("#lanes").onmousemove = (event) => {
    const job = jobOf.get(event.target);
    tip.hidden = !job;
    if (!job) return;
    const facts = [
      `${time(job.seconds)}, from ${time(job.start)}`,
      job.peak_bytes && `${size(job.peak_bytes)} at peak`,
      job.pch && `${job.pch} a PCH`,
      job.reused && "kept its code",
      job.status === "failed" && "failed",
    ];
    tip.textContent = `${job.title}\n${facts.filter(Boolean).join(" \u00b7 ")}`;
    tip.style.left = `${Math.max(0, Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 24))}px`;
    tip.style.top = `${Math.min(event.clientY + 16, innerHeight - tip.offsetHeight)}px`;
  };
}

// A column is a heading, a class, how to show a number, and which values to mark.
function table(section, columns, rows) {
  $(section).hidden = !rows.length;
  const filter = element("input", ""), tally = element("span", "quiet tally");
  Object.assign(filter, { type: "search", placeholder: "Filter", ariaLabel: `Filter ${section.slice(1)}` });
  const body = element("tbody", ""), more = element("button", "more", "Show more");
  const words = new Map(rows.map((row) =>
    [row, row.filter((cell) => typeof cell === "string").join(" ").toLowerCase()]));
  let limit = ROWS_AT_A_TIME;

  function cell(value, column) {
    const [, kind, show = String, alarming] = columns[column];
    const mark = alarming?.(value) ? "alarm" : value ? "" : "zero";
    return element("td", `${kind} ${mark}`, value == null ? "\u2013" : show(value));
  }

  function draw() {
    const wanted = filter.value.toLowerCase().split(/\s+/);
    const found = rows.filter((row) => wanted.every((word) => words.get(row).includes(word)));
    fill(body, found.slice(0, limit).map((row) => element("tr", "", ...row.map(cell))));
    tally.textContent = `${found.length < rows.length ? `${count(found.length)} of ` : ""}${counted(rows.length, "row")}`;
    more.hidden = found.length <= limit;
  }

  const headings = columns.map(([name, kind], column) => {
    const heading = element("th", kind, element("button", "", name));
    heading.onclick = () => {
      // The largest figure is the one that people look for.
      const down = heading.ariaSort ? heading.ariaSort === "ascending" : kind === "number";
      for (const each of headings) each.ariaSort = null;
      heading.ariaSort = down ? "descending" : "ascending";
      const order = kind === "number" ? (a, b) => a - b : collator.compare;
      rows.sort(({ [column]: a }, { [column]: b }) =>
        a == null || b == null ? (a == null) - (b == null) : order(a, b) * (down ? -1 : 1));
      draw();
    };
    return heading;
  });
  filter.oninput = draw;
  more.onclick = () => {
    limit *= 4;
    draw();
  };
  $(`${section} .heading`).append(tally, filter);
  const head = element("thead", "", element("tr", "", ...headings));
  $(section).append(element("div", "rows", element("table", "", head, body)), more);
  draw();
}

overview();
list("#messages", data.messages.map(message));
const pathSeconds = sum(path.map((job) => job.seconds));
list("#path", path.map((job) => meter(job.title, colour(job), job.seconds, pathSeconds, time(job.seconds))));
heap();
table("#kernels", [
  ["Module", "name"], ["Kernel", "name"], ["Arch", ""], ["Registers", "number", count],
  ["Spill bytes", "number", count, (bytes) => bytes > 0], ["Stack bytes", "number", count],
  ["Shared bytes", "number", count], ["Fatbin", "number", size],
], data.kernels);
table("#omitted", [["Module", "name"], ["Arch", ""], ["Reason", "name"]], data.left_out);
table("#jobs", [
  ["Job", "name"], ["Result", "", String, (status) => status === "failed"], ["PCH", ""], ["Worker", ""],
  ["Start", "number", time], ["Time", "number", time], ["Peak memory", "number", size],
], data.jobs.map((job) => [
  job.title, job.status, job.pch, job.worker,
  job.worker && job.start, job.worker && job.seconds, job.peak_bytes || null,
]));
timeline();
