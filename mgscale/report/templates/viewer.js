"use strict";

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const middle = ([x0, y0, x1, y1]) => [(x0 + x1) / 2, (y0 + y1) / 2];

// One view on a canvas. Places are in mm. `field` is the size that must fit, which a breast's views share.
class Viewer {
  constructor(view, field, settings, zoomTo) {
    Object.assign(this, { view, field, settings, zoomTo, centre: middle([0, 0, ...view.size]) });
    this.canvas = document.createElement("canvas");
    this.canvas.setAttribute("role", "img");
    this.canvas.setAttribute("aria-label", `Mammogram ${view.name}`);
    [this.picture, this.heat] = [view.picture, view.heat].map((src) =>
      Object.assign(new Image(), { onload: () => this.draw(), src }),
    );
    this.listen();
  }

  listen() {
    const { canvas } = this;
    let last;
    canvas.onpointerdown = (event) => {
      canvas.setPointerCapture(event.pointerId);
      last = [event.clientX, event.clientY];
    };
    canvas.onpointermove = (event) => {
      if (!event.isPrimary || !canvas.hasPointerCapture(event.pointerId)) return;
      const now = [event.clientX, event.clientY];
      this.centre = this.centre.map((mm, axis) => mm - (now[axis] - last[axis]) / this.scale);
      last = now;
      this.draw();
    };
    canvas.ondblclick = (event) => {
      this.centre = [event.offsetX, event.offsetY].map((px, axis) => (px - this.origin[axis]) / this.scale);
      this.zoomTo(this.settings().zoom > 1 ? 1 : 3);
    };
    // A plain wheel still scrolls the page. A trackpad's pinch arrives with the control key.
    canvas.onwheel = (event) => {
      if (!event.ctrlKey) return;
      event.preventDefault();
      this.zoomTo(this.settings().zoom + (event.deltaY < 0 ? 0.2 : -0.2));
    };
  }

  draw() {
    const { canvas, view } = this;
    const size = [canvas.clientWidth, canvas.clientHeight];
    if (!size[0] || !this.picture.complete || !this.heat.complete) return;
    const { opacity, threshold, zoom, showFindings, showTruth } = this.settings();
    this.scale = zoom * Math.min(size[0] / this.field[0], size[1] / this.field[1]);
    this.centre = this.centre.map((mm, axis) => {
      const half = Math.min(size[axis] / this.scale, view.size[axis]) / 2;
      return clamp(mm, half, view.size[axis] - half);
    });
    this.origin = size.map((px, axis) => px / 2 - this.centre[axis] * this.scale);

    [canvas.width, canvas.height] = size.map((px) => Math.round(px * devicePixelRatio));
    const pen = (this.pen = canvas.getContext("2d", { alpha: false }));
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.imageSmoothingQuality = "high";
    pen.drawImage(this.picture, ...this.onScreen([0, 0, ...view.size]));
    pen.save();
    // Multiplying keeps the tissue's texture, and the background black.
    Object.assign(pen, { globalAlpha: opacity, globalCompositeOperation: "multiply", imageSmoothingQuality: "low" });
    pen.drawImage(this.heat, ...this.onScreen(view.heatBox));
    pen.restore();

    pen.font = "600 12px system-ui, sans-serif";
    const colour = (name) => getComputedStyle(canvas).getPropertyValue(name);
    for (const lesion of showTruth ? view.lesions : []) {
      if (lesion.box) this.outline(lesion.box, colour("--truth"), [6, 4]);
    }
    for (const finding of showFindings ? view.findings.filter((f) => f.score >= threshold).reverse() : []) {
      const [x, y, width] = this.outline(finding.box, colour("--finding"), []);
      if (x + width > 0 && x < size[0]) this.label(finding.score.toFixed(2), clamp(x - 1, 0, size[0] - 36), y - 18, colour("--finding"));
    }
    if (view.name) this.label(view.name, 6, 6, "#eef1f5");
  }

  onScreen([x0, y0, x1, y1]) {
    const { origin, scale } = this;
    return [origin[0] + x0 * scale, origin[1] + y0 * scale, (x1 - x0) * scale, (y1 - y0) * scale];
  }

  // The dark line underneath keeps a box visible on bright tissue.
  outline(box, colour, dashes) {
    const rectangle = this.onScreen(box);
    for (const [strokeStyle, lineWidth, pattern] of [["#0008", 3.5, []], [colour, 2, dashes]]) {
      Object.assign(this.pen, { strokeStyle, lineWidth }).setLineDash(pattern);
      this.pen.strokeRect(...rectangle);
    }
    return rectangle;
  }

  label(text, x, y, colour) {
    const { pen } = this;
    pen.fillStyle = "#000b";
    pen.fillRect(x, y, pen.measureText(text).width + 6, 16);
    pen.fillStyle = colour;
    pen.fillText(text, x + 3, y + 12);
  }
}
