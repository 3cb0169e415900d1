// Points are written straight into the canvas's pixels, which keeps 100,000 of them smooth.
{
  const find = (selector) => document.querySelector(`#map ${selector}`);
  const map = JSON.parse(find("script").textContent);
  const bytes = (text) => Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
  const [canvas, choice, tip, region] = [".points", "select", ".tip", ".region"].map(find);
  const [SIDE, MARGIN, LEVELS, MISSING, count] = [canvas.width, 12, 254, 255, map.count];
  const places = Uint16Array.from(new Uint16Array(bytes(map.places).buffer), (v) => MARGIN + v / 65535 * (SIDE - 2 * MARGIN));
  const order = Uint32Array.from({ length: count }, (_, step) => step * map.stride % count); // so that no group lies on top
  const radius = count > 30000 ? 0 : count > 5000 ? 1 : count > 500 ? 3 : 5;
  const RAMP = [[68, 1, 84], [59, 82, 139], [33, 145, 140], [94, 201, 98], [253, 231, 37]];
  const rgb = (hex) => [1, 3, 5].map((place) => parseInt(hex.slice(place, place + 2), 16));
  const named = new Response(new Blob([bytes(map.names)]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
  let colouring, codes, palette, start;

  const colourOf = (code) => {
    if (colouring.levels) return rgb(code < colouring.coloured ? map.colours[code] : map.grey);
    if (code === MISSING) return rgb(map.grey);
    const place = code / MISSING * 4, low = Math.floor(place);
    return RAMP[low].map((part, i) => Math.round(part + (RAMP[low + 1][i] - part) * (place - low)));
  };
  const valueOf = (code) => {
    if (code === MISSING) return colouring.levels?.length === LEVELS ? "a rarer value, or none" : "no value";
    if (colouring.levels) return colouring.levels[code];
    const value = (colouring.range[0] + code / LEVELS * (colouring.range[1] - colouring.range[0])).toPrecision(3);
    return value + (code === 0 ? " or less" : code === LEVELS ? " or more" : "");
  };
  const legend = () => [
    ...(colouring.levels ? [...Array(colouring.coloured).keys()] : [0, LEVELS / 2, LEVELS]).map((code) => [valueOf(code), palette[code]]),
    ...(colouring.others ? [[colouring.others, palette[MISSING]]] : []),
  ];

  const draw = () => {
    colouring = map.colourings[choice.value];
    codes = bytes(colouring.codes);
    palette = Array.from({ length: 256 }, (_, code) => colourOf(code));
    const image = new ImageData(SIDE, SIDE);
    image.data.fill(255);
    for (const i of order) {
      for (let dy = -radius; dy <= radius + 1; dy++) {
        for (let dx = -radius; dx <= radius + 1; dx++) {
          if ((dx - 0.5) ** 2 + (dy - 0.5) ** 2 > (radius + 1) ** 2) continue;
          image.data.set(palette[codes[i]], 4 * ((places[2 * i + 1] + dy) * SIDE + places[2 * i] + dx));
        }
      }
    }
    canvas.getContext("2d").putImageData(image, 0, 0);
    find(".legend").replaceChildren(...legend().map(([textContent, colour]) => {
      const entry = Object.assign(document.createElement("span"), { textContent });
      entry.style.setProperty("--colour", `rgb(${colour})`);
      return entry;
    }));
  };

  const placeOf = (event) => [event.offsetX, event.offsetY].map((part) => part * SIDE / canvas.clientWidth);
  const percent = (part) => `${100 * part / SIDE}%`;

  // Its place in the order, among the first of those.
  const nearest = ([x, y], first, within) => {
    let [best, least] = [-1, within ** 2];
    for (let step = 0; step < first; step++) {
      const distance = (places[2 * order[step]] - x) ** 2 + (places[2 * order[step] + 1] - y) ** 2;
      if (distance < least) [best, least] = [step, distance];
    }
    return best;
  };
  const point = async ([x, y]) => {
    const pictured = nearest([x, y], map.pictured, 8), step = pictured < 0 ? nearest([x, y], count, 30) : pictured;
    tip.hidden = step < 0;
    if (tip.hidden) return;
    Object.assign(tip.style, { left: percent(x), top: percent(y), translate: `${x > SIDE / 2 ? -105 : 5}% ${y > SIDE / 2 ? -105 : 5}%` });
    const thumbnail = tip.querySelector(".thumbnail");
    thumbnail.hidden = step >= map.pictured;
    thumbnail.style.backgroundPosition = `${-6 * (step % map.across)}rem ${-6 * Math.floor(step / map.across)}rem`;
    tip.querySelector("span").textContent = `${(await named)[order[step]]}: ${valueOf(codes[order[step]])}`;
  };

  // A leading apostrophe stops a spreadsheet from running a name, and --exclude takes it off again.
  const inert = (text) => `${/^\s*[=+@-]/.test(text) && isNaN(text) ? "'" : ""}${text}`;
  const box = (end) => [0, 1].map((axis) => [Math.min(start[axis], end[axis]), Math.max(start[axis], end[axis])]);
  const select = async (sides) => {
    const names = (await named).filter((_, i) => sides.every(([low, high], axis) => low <= places[2 * i + axis] && places[2 * i + axis] <= high));
    find(".selected").textContent = names.length ? `${names.length.toLocaleString("en")} selected.` : "Nothing is selected.";
    Object.assign(find(".names"), { hidden: !names.length, href: URL.createObjectURL(new Blob(names.map((name) => `${inert(name)}\n`))) });
  };

  canvas.addEventListener("pointerdown", (event) => {
    canvas.setPointerCapture(event.pointerId);
    region.hidden = true;
    point(start = placeOf(event));
  });
  canvas.addEventListener("pointermove", (event) => {
    if (!start) return point(placeOf(event));
    const [[left, right], [top, bottom]] = box(placeOf(event));
    [region.hidden, tip.hidden] = [false, true];
    Object.assign(region.style, { left: percent(left), top: percent(top), width: percent(right - left), height: percent(bottom - top) });
  });
  canvas.addEventListener("pointerup", (event) => {
    if (start) select(box(placeOf(event)));
    start = undefined;
  });
  canvas.addEventListener("mouseleave", () => { tip.hidden = true; });

  saveOnClick(find(".save"), "map.svg", () => {
    const dot = (x, y, r, colour) => `<circle cx="${x}" cy="${y}" r="${r}" fill="rgb(${colour})"/>`;
    const dots = Array.from(order, (i) => dot(places[2 * i], places[2 * i + 1], radius + 1, palette[codes[i]]));
    const keys = legend().map(([text, colour], row) => dot(SIDE + 10, 54 + 26 * row, 7, colour) + svgText(SIDE + 24, 60 + 26 * row, text));
    return svgFile(SIDE + 280, SIDE, [...dots, svgText(SIDE + 2, 28, colouring.name), ...keys]);
  });
  saveOnClick(find(".numbers"), "map.csv", async () => {
    const cell = (text) => `"${inert(text).replaceAll('"', '""')}"`;
    const lines = (await named).map((name, i) => `${cell(name)},${places[2 * i]},${SIDE - places[2 * i + 1]},${cell(valueOf(codes[i]))}\r\n`);
    return new Blob([`\ufeffitem,x,y,${cell(colouring.name)}\r\n`, ...lines]);
  });

  if (map.sheet) Object.assign(find(".thumbnail").style, { backgroundImage: `url("${map.sheet}")`, backgroundSize: `${6 * map.across}rem auto` });
  choice.append(...map.colourings.map(({ name }, i) => new Option(name, i)));
  choice.addEventListener("change", draw);
  addEventListener("pageshow", draw); // after Back, a browser may have put the old choice into the menu
  draw();
}
