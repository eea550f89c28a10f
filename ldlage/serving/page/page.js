// Sends the chosen files to /v1/predict, and draws the answers. Text from files or the server is only ever set as text.
const MIN_FRAMES = 8;
const [WIDTH, HEIGHT] = [505, 110];
const $ = (id) => document.getElementById(id);
const AWAY = "The server cannot be reached. Check that it is running, and try again.";
let files = [], model = null, asking = null; // each file is { file, path }

async function start() {
  model = await call("v1/model");
  const takesWalks = model.preprocessing.kind === "gei";
  $("model").textContent = `Model ${model.model}, for ${takesWalks ? "gait" : "photos"}.`;
  if (takesWalks) {
    $("invitation").textContent = "Drop a video of a walk here: from the side, head to feet, with the camera still. Gait energy images and silhouettes work too.";
    $("files").accept += ",video/*";
    $("for-walks").hidden = false;
  }
  showNotes(model.caveat);
}

function showNotes(caveat) {
  const warning = model.synthetic && "Trained on synthetic walkers: its answers do not hold for real people.";
  $("notes").replaceChildren(...[warning, caveat].filter(Boolean).map(note));
}

async function ask() {
  if (!files.length) return;
  asking?.abort();
  const { signal } = (asking = new AbortController());
  show([], "");
  $("busy").hidden = false;
  $("busy").lastElementChild.textContent = `Working on ${files.length > 1 ? `${files.length} files` : files[0].path}…`;
  try {
    if (!model) await start();
    const range = askedRange(), found = await post(range, signal);
    showNotes(found.caveat);
    show(found.predictions.map((answer) => card(answer, range)), hint(found.predictions));
  } catch (error) {
    if (!signal.aborted) show([], error.message);
  }
}

function askedRange() {
  const inputs = [$("youngest"), $("oldest")], range = inputs.map((input) => input.valueAsNumber);
  if (inputs.every((input) => !input.value && input.validity.valid)) return [];
  if (inputs.every((input) => input.validity.valid) && range[0] <= range[1]) return range;
  throw new Error("Give two whole ages from 0 to 150, the younger first, or leave both empty.");
}

function post(range, signal) {
  const megabytes = (bytes) => Math.ceil(bytes / 2 ** 20), size = files.reduce((sum, { file }) => sum + file.size, 0);
  if (size > model.limits.body_bytes) {
    throw new Error(`That is ${megabytes(size)} MB, and the limit is ${megabytes(model.limits.body_bytes)} MB. Choose fewer files, or trim the video to the walk.`);
  }
  const query = new URLSearchParams({ level: $("level").value, together: $("together").checked, distribution: true, image: true });
  if (range.length) query.set("between", range);
  const body = new FormData();
  for (const { file, path } of files) body.append($("frames").checked ? "frames" : "files", file, path);
  return call(`v1/predict?${query}`, { method: "POST", body, signal });
}

async function call(url, request) {
  const response = await fetch(url, request).catch(() => Promise.reject(new Error(AWAY)));
  const found = await response.json().catch(() => null);
  if (!response.ok || !found) throw new Error(found?.detail ?? "The server is busy or has failed. Try again shortly.");
  return found;
}

function hint(answers) {
  const odd = answers.filter((answer) => answer.unfamiliar).length;
  const mayBeFrames = !$("for-walks").hidden && !$("frames").checked && odd >= MIN_FRAMES && 2 * odd > answers.length;
  return mayBeFrames ? "If these are the frames of one walk, tick that box, or choose their folder." : "";
}

function show(cards, problem) {
  $("busy").hidden = true;
  $("answers").replaceChildren(...cards);
  $("legend").hidden = !$("answers").querySelector("svg");
  Object.assign($("status"), { textContent: problem, hidden: !problem });
}

function sentence(text) {
  return text.replaceAll("`", "").replace(/\.?$/, ".");
}

function note(text) {
  return Object.assign(document.createElement("p"), { className: "note", textContent: text });
}

function card(answer, range) {
  const article = $("answer").content.firstElementChild.cloneNode(true);
  const part = (selector) => article.querySelector(selector);
  part("h2").textContent = answer.source === "frames" ? "One walk" : answer.source;
  if (answer.error) {
    article.className = "failed";
    article.replaceChildren(part("h2"), note(sentence(`No age: ${answer.error}`)));
    return article;
  }
  part("img").src = answer.image;
  if (answer.note && !answer.unfamiliar) part("div").append(note(sentence(`Note: ${answer.note}`)));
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
  if (entry.isFile) return [{ file: await new Promise((done, fail) => entry.file(done, fail)), path: entry.fullPath.slice(1) }];
  const reader = entry.createReader(), found = [];
  for (let some; (some = await new Promise((done, fail) => reader.readEntries(done, fail))).length; ) {
    found.push(...(await Promise.all(some.map(filesIn))).flat());
  }
  return found;
}

function choose(chosen) {
  // In a folder, what no picker would offer is left out, as `ldlage predict` leaves it out.
  const media = ({ file, path }) => /^(image|video)\//.test(file.type) || /\.(npy|hei[cf]|p[bgp]m|mkv|avi|mov)$/i.test(path);
  files = chosen.filter((each) => !each.path.includes("/") || (media(each) && !each.file.name.startsWith(".")));
  if (files.length) return ask();
  asking?.abort();
  show([], "There are no images or videos in that.");
}

for (const input of [$("files"), $("folder")]) {
  input.addEventListener("change", () => {
    choose([...input.files].map((file) => ({ file, path: file.webkitRelativePath || file.name })));
    input.value = ""; // or choosing the same file again would be no change
  });
}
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
  const loose = (file) => ({ file, path: file.name });
  const each = items.map((item) => (item.webkitGetAsEntry() ? filesIn(item.webkitGetAsEntry()) : loose(item.getAsFile())));
  choose((await Promise.all(each)).flat());
});
start().catch((error) => show([], error.message));
