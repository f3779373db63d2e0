const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("browser-data").textContent);
const allViews = data.cases.flatMap((each) => each.views);
const filterButtons = [...byId("filters").children];
let filter = "all";
let listed = [];
let current;
let viewers = [];

// Children that are strings become text, never markup.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const settings = () => ({
  opacity: byId("opacity").valueAsNumber,
  threshold: byId("threshold").valueAsNumber,
  zoom: byId("zoom").valueAsNumber,
  showFindings: byId("show-findings").checked,
  showTruth: byId("show-truth").checked,
});
const percent = (share) => `${Math.round(100 * share)}%`;
const counted = (count, one, many) => (count ? `${count} ${count === 1 ? one : many}` : "");
const kindOf = (name) => ({ mass: "mass", calc: "calcification" })[name.split("_")[0]] ?? "lesion";
const joined = (...parts) => parts.filter(Boolean).join(" · ");

// Findings were matched to lesions best first, so a match holds at any threshold.
const marksOf = (view, threshold) => view.findings.filter((finding) => finding.score >= threshold);
const isFound = (view, lesion, threshold) => marksOf(view, threshold).some((finding) => finding.hit === lesion);

function tally({ views }, threshold) {
  const count = { all: 1, findings: 0, misses: 0, falseMarks: 0 };
  for (const view of views) {
    const marks = marksOf(view, threshold);
    const hits = marks.filter((finding) => finding.hit !== null).length;
    count.findings += marks.length;
    count.misses += view.judged ? view.lesions.length - hits : 0;
    count.falseMarks += view.judged ? marks.length - hits : 0;
  }
  return count;
}

function listCases() {
  const { threshold } = settings();
  const tallies = new Map(data.cases.map((each) => [each, tally(each, threshold)]));
  const passing = (name) => data.cases.filter((each) => tallies.get(each)[name]);
  for (const button of filterButtons) {
    button.setAttribute("aria-pressed", button.dataset.filter === filter);
    button.lastChild.textContent = passing(button.dataset.filter).length;
  }
  listed = passing(filter);
  const rows = listed.map((each) => {
    const { findings, misses, falseMarks } = tallies.get(each);
    const faults = joined(counted(misses, "miss", "misses"), counted(falseMarks, "false mark", "false marks"));
    const [one, many] = each.views.every((view) => view.judged) ? ["hit", "hits"] : ["finding", "findings"];
    const note = element("small", {}, faults || counted(findings, one, many) || "No finding");
    return element("button", { onclick: () => openCase(each) }, `Case ${each.number}`, note);
  });
  byId("case-list").replaceChildren(...(rows.length ? rows : [element("small", {}, "No case at this threshold.")]));
}

function markCurrent() {
  const index = listed.indexOf(current);
  const list = byId("case-list");
  list.querySelectorAll("button").forEach((row, i) => row.setAttribute("aria-pressed", i === index));
  byId("previous").disabled = index <= 0;
  byId("next").disabled = index === listed.length - 1;
  const row = list.children[index];
  // Not scrollIntoView, which would move the page too.
  if (row) {
    list.scrollTop = clamp(list.scrollTop, row.offsetTop + row.offsetHeight + 8 - list.clientHeight, row.offsetTop - 8);
    list.scrollLeft = clamp(list.scrollLeft, row.offsetLeft + row.offsetWidth + 8 - list.clientWidth, row.offsetLeft - 8);
  }
}

function listMarks(viewer) {
  const { view } = viewer;
  const { threshold, showFindings, showTruth } = settings();
  const row = (className, box, text, verdict, wrong) => {
    const onclick = () => {
      viewer.centre = middle(box);
      zoomTo(3);
    };
    const note = element("small", { className: wrong ? "wrong" : "" }, view.judged && showTruth ? verdict : "");
    return element("button", { onclick, disabled: !box }, element("i", { className }), text, note);
  };
  const lesions = view.lesions.map(({ box, kind, pathology }, index) => {
    const found = isFound(view, index, threshold);
    const text = joined(`Truth: ${pathology} ${kind}`, !pathology && "pathology unknown", !box && "place unknown");
    return row("truth", box, text, found ? "found" : "missed", !found);
  });
  const findings = marksOf(view, threshold).map(({ box, kind, score, p, hit }) => {
    const size = `${Math.round(Math.max(box[2] - box[0], box[3] - box[1]))} mm`;
    const text = joined(score.toFixed(2), kindOf(kind), size, p !== null && `${percent(p)} malignant`);
    return row("finding", box, text, hit === null ? "false mark" : "hit", hit === null);
  });
  const heading = joined(
    view.name,
    showFindings && (counted(findings.length, "finding", "findings") || "No finding at this threshold"),
    showTruth && view.annotated && !lesions.length && "read as normal",
  );
  return element("div", {}, element("p", {}, heading), ...(showTruth ? lesions : []), ...(showFindings ? findings : []));
}

function truthOf({ malignant, views }) {
  if (!views.some((view) => view.annotated)) return "";
  if (malignant === null) return "Truth: unknown";
  return `Truth: ${malignant ? "malignant" : views.some((view) => view.lesions.length) ? "benign" : "normal"}`;
}

function paint() {
  const { opacity, threshold, zoom } = settings();
  const readings = { opacity: percent(opacity), threshold: threshold.toFixed(3), zoom: `${zoom.toFixed(1)}×` };
  for (const [id, text] of Object.entries(readings)) byId(id).previousElementSibling.value = text;
  byId("views").classList.toggle("zoomed", zoom > 1);
  viewers.forEach((viewer) => viewer.draw());
}

function describe() {
  const { showFindings, showTruth } = settings();
  const estimate = showFindings && current.p !== null && `Model: ${percent(current.p)} malignant`;
  byId("case-title").textContent = joined(`Case ${current.number}`, { L: "left breast", R: "right breast" }[current.side]);
  byId("case-summary").textContent = joined(estimate, showTruth && truthOf(current));
  byId("marks").replaceChildren(...viewers.map(listMarks));
  markCurrent();
  paint();
}

function zoomTo(zoom) {
  byId("zoom").value = zoom;
  paint();
}

function openCase(chosen) {
  if (!chosen) return;
  current = chosen;
  const field = [0, 1].map((axis) => Math.max(...chosen.views.map((view) => view.size[axis])));
  viewers = chosen.views.map((view) => new Viewer(view, field, settings, zoomTo));
  byId("browser").style.setProperty("--columns", Math.min(viewers.length, 2));
  byId("views").replaceChildren(...viewers.map((viewer) => viewer.canvas));
  byId("zoom").value = 1;
  describe();
}

const step = (by) => openCase(listed[listed.indexOf(current) + by]);

byId("opacity").value = data.opacity;
byId("threshold").value = data.threshold;
byId("filters").hidden = !allViews.some((view) => view.judged);
byId("truth-layer").hidden = !allViews.some((view) => view.annotated);
byId("opacity").oninput = byId("zoom").oninput = paint;
byId("show-findings").oninput = byId("show-truth").oninput = describe;
// The open case stays, even if the filter now drops it, so that one can watch its marks come and go.
byId("threshold").oninput = () => {
  listCases();
  describe();
};
byId("previous").onclick = () => step(-1);
byId("next").onclick = () => step(1);
for (const button of filterButtons) {
  button.onclick = () => {
    filter = button.dataset.filter;
    listCases();
    openCase(listed.includes(current) ? current : (listed[0] ?? current));
  };
}
addEventListener("keydown", (event) => {
  const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (by && !event.altKey && !event.metaKey && !event.target.matches("input, .scroll")) step(by);
});
addEventListener("resize", paint);
listCases();
openCase(listed[0]);
