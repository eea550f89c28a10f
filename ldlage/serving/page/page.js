// Sends the chosen files to /v1/predict, and draws the answers. Text from files or the server is only ever set as text.
const MIN_FRAMES = 8;
const [WIDTH, HEIGHT] = [505, 110];
const $ = (id) => document.getElementById(id);
let files = [], takesWalks = false, synthetic = false, latest = 0;

async function start() {
  const model = await (await fetch("v1/model")).json();
  takesWalks = model.preprocessing.kind === "gei";
  $("model").textContent = `Model ${model.model}, for ${takesWalks ? "gait" : "photos"}.`;
  if (takesWalks) $("invitation").textContent = "Drop gait energy images or one walk's silhouettes here, or choose them";
  synthetic = model.synthetic;
  showNotes(model.caveat);
}

function showNotes(caveat) {
  const warning = synthetic && "Trained on synthetic walkers: its answers do not hold for real people.";
  $("notes").replaceChildren(...[warning, caveat].filter(Boolean).map(note));
}

async function ask() {
  if (!files.length) return;
  const turn = ++latest, range = [$("youngest").valueAsNumber, $("oldest").valueAsNumber];
  const query = new URLSearchParams({ level: $("level").value, together: $("together").checked, distribution: true, image: true });
  if (!range.some(Number.isNaN)) query.set("between", range);
  try {
    // Many files are the frames of one walk, unless the server finds that they are no silhouettes.
    let answers = takesWalks && files.length >= MIN_FRAMES ? await post("frames", query) : null;
    if (!answers || /silhouettes|^frame /.test(answers[0].error ?? "")) answers = await post("files", query);
    if (turn === latest) show(answers.map((answer) => card(answer, range)), "");
  } catch (error) {
    if (turn === latest) show([], error.message);
  }
}

async function post(field, query) {
  const body = new FormData();
  for (const file of files) body.append(field, file, file.name);
  const response = await fetch(`v1/predict?${query}`, { method: "POST", body });
  const found = await response.json().catch(() => ({ detail: `The server is busy or away (${response.status}).` }));
  if (!response.ok) throw new Error(found.detail);
  showNotes(found.caveat);
  return found.predictions;
}

function show(cards, problem) {
  $("answers").replaceChildren(...cards);
  Object.assign($("status"), { textContent: problem, hidden: !problem });
}

function note(text) {
  return Object.assign(document.createElement("p"), { className: "note", textContent: text });
}

function card(answer, range) {
  const article = $("answer").content.firstElementChild.cloneNode(true);
  const part = (selector) => article.querySelector(selector);
  part("h2").textContent = answer.source === "frames" ? `One walk, from ${files.length} frames` : answer.source;
  if (answer.error) {
    article.className = "failed";
    article.replaceChildren(part("h2"), note(`No age: ${answer.error}`));
    return article;
  }
  part("img").src = answer.image;
  if (answer.unfamiliar) {
    part("div").append(note("Unlike the images that the model knows. No interval holds, and the age means little."));
    part(".interval").textContent = `Estimate: ${answer.age.toFixed(1)} years`;
    part("svg").remove();
    return article;
  }
  part(".age").textContent = `${answer.age.toFixed(1)} years`;
  if (answer.lower !== null) part(".interval").textContent = `${$("level").selectedOptions[0].text} interval: ${answer.lower} to ${answer.upper}`;
  if ("probability" in answer) part(".chance").textContent = `Aged ${range.join(" to ")}: ${percent(answer.probability)}`;
  draw(part("svg"), answer, range);
  return article;
}

function percent(share) {
  return share < 0.01 ? "under 1%" : share > 0.99 ? "over 99%" : `${Math.round(100 * share)}%`;
}

function draw(svg, { distribution, age, lower, upper }, [youngest, oldest]) {
  const add = (tag, attributes) => {
    const element = svg.appendChild(document.createElementNS(svg.namespaceURI, tag));
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
    return element;
  };
  const step = WIDTH / distribution.length, x = (years) => (years + 0.5) * step, top = Math.max(...distribution);
  if (lower !== null) add("rect", { class: "band", x: x(lower), y: 0, width: x(upper) - x(lower), height: HEIGHT });
  distribution.forEach((p, years) => {
    const height = (0.95 * HEIGHT * p) / top, asked = youngest <= years && years <= oldest;
    add("rect", { class: asked ? "bar asked" : "bar", x: x(years - 0.45), y: HEIGHT - height, width: 0.9 * step, height });
    if (years % 10 === 0) add("text", { x: x(years), y: HEIGHT + 15 }).textContent = years;
  });
  add("line", { class: "axis", x1: 0, x2: WIDTH, y1: HEIGHT, y2: HEIGHT });
  add("line", { x1: x(age), x2: x(age), y1: 0, y2: HEIGHT });
}

async function filesIn(entry) {
  if (entry.isFile) return entry.name.startsWith(".") ? [] : [await new Promise((done, fail) => entry.file(done, fail))];
  const reader = entry.createReader(), found = [];
  for (let some; (some = await new Promise((done, fail) => reader.readEntries(done, fail))).length; ) {
    found.push(...(await Promise.all(some.map(filesIn))).flat());
  }
  return found;
}

$("files").addEventListener("change", (event) => {
  files = [...event.target.files];
  ask();
});
$("options").addEventListener("change", ask);
$("options").addEventListener("submit", (event) => event.preventDefault());
document.addEventListener("dragover", (event) => {
  event.preventDefault();
  $("drop").classList.add("over");
});
document.addEventListener("dragleave", () => $("drop").classList.remove("over"));
document.addEventListener("drop", async (event) => {
  event.preventDefault();
  $("drop").classList.remove("over");
  const items = [...event.dataTransfer.items].filter((item) => item.kind === "file");
  const each = items.map((item) => (item.webkitGetAsEntry() ? filesIn(item.webkitGetAsEntry()) : item.getAsFile()));
  files = (await Promise.all(each)).flat();
  ask();
});
start();
