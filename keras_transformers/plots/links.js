// Draws the weights in #data as lines between two columns of words.
const ROW_HEIGHT = 22, WIDTH = 260, FAINTEST = 0.02;
const [kind, layer, head, queries, keys, lines, stored] =
  ["kind", "layer", "head", "queries", "keys", "lines", "data"].map(id => document.getElementById(id));
const data = JSON.parse(stored.textContent);
for (const attention of Object.values(data)) {
  attention.bytes = Uint8Array.from(atob(attention.weights), character => character.charCodeAt(0));
}
let chosen = null;

const counting = count => Array.from({ length: count }, (_, at) => String(at + 1));

function offer(select, names) {
  const before = select.value;
  select.replaceChildren(...names.map(name => new Option(name)));
  if (names.includes(before)) select.value = before;
}

function weight(query, key) {
  const { bytes, shape: [, heads, rows, columns] } = data[kind.value];
  const at = own => bytes[((layer.selectedIndex * heads + own) * rows + query) * columns + key] / 255;
  if (head.selectedIndex) return at(head.selectedIndex - 1);
  return counting(heads).reduce((sum, _, own) => sum + at(own), 0) / heads;
}

function link(query, key, strength) {
  const line = document.createElementNS(lines.namespaceURI, "line");
  const ends = { x1: 0, y1: (query + 0.5) * ROW_HEIGHT, x2: WIDTH, y2: (key + 0.5) * ROW_HEIGHT };
  for (const [name, value] of Object.entries(ends)) line.setAttribute(name, value);
  line.setAttribute("opacity", strength);
  return line;
}

function draw() {
  const left = [...queries.children], right = [...keys.children];
  for (const word of [...left, ...right]) {
    word.classList.toggle("chosen", word === chosen);
    word.style.background = "";
  }
  lines.replaceChildren();
  left.forEach((from, query) => right.forEach((to, key) => {
    if (chosen && chosen !== from && chosen !== to) return;
    const strength = weight(query, key);
    if (strength < FAINTEST) return;
    // The root keeps a small weight visible beside a large one.
    const shown = chosen ? Math.sqrt(strength) : strength;
    lines.append(link(query, key, shown));
    if (chosen) (chosen === from ? to : from).style.background = `rgba(96, 165, 250, ${shown})`;
  }));
}

function list(column, words) {
  column.replaceChildren(...words.map(text => {
    const word = Object.assign(document.createElement("li"), { textContent: text, tabIndex: 0 });
    word.onmouseenter = word.onfocus = () => { chosen = word; draw(); };
    word.onmouseleave = word.onblur = () => { chosen = null; draw(); };
    return word;
  }));
}

function show() {
  const attention = data[kind.value], [layers, heads, rows, columns] = attention.shape;
  offer(layer, counting(layers));
  offer(head, ["mean", ...counting(heads)]);
  list(queries, attention.queries);
  list(keys, attention.keys);
  lines.setAttribute("width", WIDTH);
  lines.setAttribute("height", Math.max(rows, columns) * ROW_HEIGHT);
  chosen = null;
  draw();
}

offer(kind, Object.keys(data));
kind.onchange = show;
layer.onchange = head.onchange = draw;
show();
