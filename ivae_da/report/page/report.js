// The sliders, the links that save pictures, and the button that copies the methods. map.js uses the first three
// functions too.

// Return an SVG element for a line of text. The text may be the user's, so it is escaped.
const svgText = (x, y, text, anchor = "start") => {
  const safe = text.replace(/[&<>]/g, (letter) => `&#${letter.charCodeAt(0)};`).replace(/[\0-\x1f]/g, " ");
  return `<text x="${x}" y="${y}" text-anchor="${anchor}">${safe}</text>`;
};

// Return an SVG file with these elements on white.
const svgFile = (width, height, parts) => new Blob([
  `<svg xmlns="http://www.w3.org/2000/svg" xmlns:xlink="http://www.w3.org/1999/xlink" width="${width}" height="${height}" `,
  `viewBox="0 0 ${width} ${height}" font-family="sans-serif" font-size="18"><rect width="100%" height="100%" fill="white"/>`,
  ...parts,
  "</svg>",
], { type: "image/svg+xml" });

// Make a link download a file, which `makeFile` builds only when the link is clicked.
const saveOnClick = (link, fileName, makeFile) => link.addEventListener("click", async (event) => {
  event.preventDefault();
  const download = document.createElement("a");
  download.href = URL.createObjectURL(await makeFile());
  download.download = fileName;
  download.click();
});

const newCanvas = (width, height) => Object.assign(document.createElement("canvas"), { width, height });

// Return a latent's whole traversal as an SVG file, for saving and printing. It is cut from the slider's sprite.
const traversalFile = async (latent) => {
  const MAX_COLUMNS = 9;
  const LEFT = 190; // room for the names of the rows
  const TOP = 40; // room for the title
  const WIDTH = 630;

  const sprite = latent.querySelector(".sprite");
  if (!sprite.complete) await new Promise((loaded) => sprite.addEventListener("load", loaded));
  const steps = Number(latent.querySelector("input").max) + 1;
  const columns = Math.min(steps, MAX_COLUMNS);
  const side = sprite.naturalWidth / steps;
  const canvas = newCanvas(columns * side, sprite.naturalHeight);
  for (let column = 0; column < columns; column++) {
    const step = column * (steps - 1) / (columns - 1);
    canvas.getContext("2d").drawImage(sprite, step * side, 0, side, canvas.height, column * side, 0, side, canvas.height);
  }

  const height = WIDTH * canvas.height / canvas.width;
  const names = [...latent.querySelectorAll("figcaption")].map((caption) => caption.textContent);
  const rowLabel = (name, row) => svgText(LEFT - 8, TOP + (row + 0.5) * height / names.length + 6, name.slice(0, 20), "end");
  const tick = (end) => {
    const x = LEFT + WIDTH / 2 * (1 + end * (1 - 1 / columns)); // under the middle of a column
    return svgText(x, TOP + height + 22, `${end * latent.dataset.reach}`, "middle");
  };
  return svgFile(LEFT + WIDTH + 10, TOP + height + 60, [
    svgText(10, 26, latent.querySelector("h3").textContent),
    `<image x="${LEFT}" y="${TOP}" width="${WIDTH}" height="${height}" style="image-rendering: pixelated" xlink:href="${canvas.toDataURL()}"/>`,
    ...names.map(rowLabel),
    ...[-1, 0, 1].map(tick),
    svgText(LEFT + WIDTH / 2, TOP + height + 48, latent.dataset.axis, "middle"),
  ]);
};

// The sliders. For images, the style sheet shows the sprite's column `--step`. For vectors, each column has a bar.
for (const latent of document.querySelectorAll(".latent[data-reach]")) {
  const slider = latent.querySelector("input");
  const picture = latent.querySelector(".picture");
  const save = latent.querySelector(".save");
  const bars = [...latent.querySelectorAll(".bar")].map((bar) => ({ bar, changes: JSON.parse(bar.dataset.changes) }));
  const longest = Math.max(1, ...bars.flatMap(({ changes }) => changes.map(Math.abs)));

  const show = () => {
    latent.style.setProperty("--step", slider.value);
    latent.querySelector("output").value = ((2 * slider.value / slider.max - 1) * latent.dataset.reach).toFixed(2);
    for (const { bar, changes } of bars) {
      bar.style.setProperty("--change", changes[slider.value] / longest);
      bar.dataset.shown = changes[slider.value].toFixed(2);
    }
  };

  slider.addEventListener("input", show);
  latent.querySelector("button").addEventListener("click", () => {
    slider.value = slider.defaultValue;
    show();
  });
  if (picture.src) { // vectors come with their picture
    save.href = picture.src;
  } else {
    const sprite = `url("${latent.querySelector(".sprite").src}")`;
    for (const tile of latent.querySelectorAll(".tile")) tile.style.backgroundImage = sprite;
    traversalFile(latent).then((file) => {
      picture.src = URL.createObjectURL(file);
      save.href = picture.src;
    });
  }
  addEventListener("pageshow", show); // after Back, a browser may have put the slider where it was
  show();
}

// The charts are SVG already. A PNG is drawn from that when it is asked for.
for (const chart of document.querySelectorAll(".chart")) {
  const PRINT_DPI = 300;
  const SCREEN_DPI = 96;
  const picture = chart.querySelector("img");
  const save = chart.querySelector(".save");
  save.href = picture.src;
  saveOnClick(chart.querySelector(".png"), save.download.replace(/svg$/, "png"), () => {
    const inPrint = (side) => Math.round(side * PRINT_DPI / SCREEN_DPI);
    const canvas = newCanvas(inPrint(picture.naturalWidth), inPrint(picture.naturalHeight));
    canvas.getContext("2d").drawImage(picture, 0, 0, canvas.width, canvas.height);
    return new Promise((made) => canvas.toBlob(made));
  });
}

// A browser may refuse the clipboard, so the methods are selected first, and can then be copied by hand.
document.querySelector("#methods button").addEventListener("click", async () => {
  const methods = document.querySelector("#methods .prose");
  const status = document.querySelector("#methods [role=status]");
  getSelection().selectAllChildren(methods);
  status.textContent = "The text is selected, so that you can copy it.";
  await navigator.clipboard?.writeText(methods.textContent).then(() => { status.textContent = "Copied."; }, () => {});
});
