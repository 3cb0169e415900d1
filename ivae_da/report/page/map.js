// Points are written straight into the canvas's pixels, which keeps 100,000 of them smooth.
{
  const find = (selector) => document.querySelector(`#map ${selector}`);
  const map = JSON.parse(find("script").textContent);
  const bytes = (text) => Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
  const [canvas, choice, tip, region] = [".points", "select", ".tip", ".region"].map(find);
  const [SIDE, MARGIN, NO_VALUE, count] = [canvas.width, 12, 255, map.names.length];
  const places = Uint16Array.from(new Uint16Array(bytes(map.places).buffer), (v) => MARGIN + v / 65535 * (SIDE - 2 * MARGIN));
  const radius = count > 30000 ? 0 : count > 5000 ? 1 : count > 500 ? 3 : 5;
  const KINDS = [[31, 119, 180], [255, 127, 14], [44, 160, 44], [214, 39, 40], [148, 103, 189], [140, 86, 75],
    [227, 119, 194], [90, 90, 90], [188, 189, 34], [23, 190, 207]];
  const RAMP = [[68, 1, 84], [59, 82, 139], [33, 145, 140], [94, 201, 98], [253, 231, 37]];
  let colouring, codes, start;

  const colourOf = (code) => {
    if (code === NO_VALUE) return [200, 200, 200];
    if (colouring.levels) return KINDS[code % 10].map((part) => part + (255 - part) * 0.25 * (Math.floor(code / 10) % 3));
    const place = code / NO_VALUE * 4, low = Math.floor(place);
    return RAMP[low].map((part, i) => part + (RAMP[low + 1][i] - part) * (place - low));
  };
  const valueOf = (code) => {
    if (code === NO_VALUE) return "no value";
    if (colouring.levels) return colouring.levels[code];
    return (colouring.range[0] + code / 254 * (colouring.range[1] - colouring.range[0])).toPrecision(3);
  };

  const draw = () => {
    colouring = map.colourings[choice.value];
    codes = bytes(colouring.codes);
    const palette = Array.from({ length: 256 }, (_, code) => colourOf(code));
    const image = new ImageData(SIDE, SIDE);
    image.data.fill(255);
    for (let step = 0; step < count; step++) {
      const i = step * 1000003 % count; // in a scattered order, so that no group lies on top
      for (let dy = -radius; dy <= radius + 1; dy++) {
        for (let dx = -radius; dx <= radius + 1; dx++) {
          if ((dx - 0.5) ** 2 + (dy - 0.5) ** 2 > (radius + 1) ** 2) continue;
          image.data.set(palette[codes[i]], 4 * ((places[2 * i + 1] + dy) * SIDE + places[2 * i] + dx));
        }
      }
    }
    canvas.getContext("2d").putImageData(image, 0, 0);
    const shown = colouring.levels ? [...colouring.levels.keys()].slice(0, 30) : [0, 127, 254];
    find(".legend").replaceChildren(...shown.map((code) => {
      const entry = Object.assign(document.createElement("span"), { textContent: valueOf(code) });
      entry.style.setProperty("--colour", `rgb(${palette[code]})`);
      return entry;
    }));
  };

  const placeOf = (event) => [event.offsetX, event.offsetY].map((part) => part * SIDE / canvas.clientWidth);
  const percent = (part) => `${100 * part / SIDE}%`;

  const point = ([x, y]) => {
    let [nearest, least] = [-1, 30 ** 2];
    for (let i = 0; i < count; i++) {
      const distance = (places[2 * i] - x) ** 2 + (places[2 * i + 1] - y) ** 2;
      if (distance < least) [nearest, least] = [i, distance];
    }
    tip.hidden = nearest < 0;
    if (tip.hidden) return;
    tip.querySelector("span").textContent = `${map.names[nearest]}: ${valueOf(codes[nearest])}`;
    Object.assign(tip.style, { left: percent(x), top: percent(y), translate: `${x > SIDE / 2 ? -105 : 5}% ${y > SIDE / 2 ? -105 : 5}%` });
    const thumbnail = tip.querySelector(".thumbnail"), cell = nearest % map.across ** 2;
    thumbnail.hidden = !map.sheets.length;
    thumbnail.dataset.sheet = Math.floor(nearest / map.across ** 2);
    thumbnail.style.backgroundSize = `${6 * map.across}rem auto`;
    thumbnail.style.backgroundPosition = `${-6 * (cell % map.across)}rem ${-6 * Math.floor(cell / map.across)}rem`;
  };

  const box = (end) => [0, 1].map((axis) => [Math.min(start[axis], end[axis]), Math.max(start[axis], end[axis])]);
  const select = (end) => {
    const sides = box(end);
    const names = map.names.filter((_, i) => sides.every(([low, high], axis) => low <= places[2 * i + axis] && places[2 * i + axis] <= high));
    // A leading apostrophe stops a spreadsheet from running a name, and --exclude takes it off again.
    const lines = names.map((name) => `${/^\s*[=+@-]/.test(name) ? "'" : ""}${name}\n`);
    find("output").value = names.length ? `${names.length.toLocaleString("en")} selected.` : "Nothing is selected.";
    Object.assign(find(".names"), { hidden: !names.length, href: URL.createObjectURL(new Blob(lines)) });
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
    if (start) select(placeOf(event));
    start = undefined;
  });
  canvas.addEventListener("mouseleave", () => { tip.hidden = true; });
  find("button").addEventListener("click", () => {
    Object.assign(document.createElement("a"), { href: canvas.toDataURL(), download: "map.png" }).click();
  });

  map.sheets.forEach((sheet, i) => document.styleSheets[0].insertRule(`.thumbnail[data-sheet="${i}"] { background-image: url("${sheet}"); }`));
  choice.append(...map.colourings.map(({ name }, i) => new Option(name, i)));
  choice.addEventListener("change", draw);
  draw();
}
