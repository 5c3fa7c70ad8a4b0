// Each function returns a description of every layout or colour error in the page as it is rendered.
(() => {
  const TOLERANCE = 1;
  const listVisible = (selector) => [...document.querySelectorAll(selector)].filter(isVisible);
  const isVisible = (element) => element.checkVisibility({ visibilityProperty: true }) && !element.closest("defs");
  const describeElement = (element) => `<${element.localName}> ${(element.innerText ?? element.textContent).trim().slice(0, 40)}`;
  const exceedsWidth = (box, outer) => box.left < outer.left - TOLERANCE || box.right > outer.right + TOLERANCE;

  function listTextNodes(root = document.body) {
    const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
    const nodes = [];
    while (walker.nextNode()) nodes.push(walker.currentNode);
    return nodes.filter((node) => node.data.trim() && isVisible(node.parentElement));
  }

  function getTextBoxes(node, start = 0, end = node.length) {
    const range = new Range();
    range.setStart(node, start);
    range.setEnd(node, end);
    return [...range.getClientRects()];
  }

  function findScrollErrors() {
    const containers = listVisible("main *").filter((element) => /auto|scroll/.test(getComputedStyle(element).overflowX));
    return [document.documentElement, ...containers]
      .filter((element) => element.scrollWidth > element.clientWidth + TOLERANCE)
      .map((element) => `scrolls horizontally: ${describeElement(element)}`);
  }

  function findCellErrors() {
    const pageBox = document.documentElement.getBoundingClientRect();
    return listVisible("th, td, .probability-row > *").flatMap((cell) => listTextNodes(cell).flatMap((node) => {
      const isClipped = getTextBoxes(node).some((box) => exceedsWidth(box, pageBox) || exceedsWidth(box, cell.getBoundingClientRect()));
      const brokenWords = [...node.data.matchAll(/[\w.]{2,}/g)].filter((word) => getTextBoxes(node, word.index, word.index + word[0].length).length > 1);
      return [...(isClipped ? [`clipped: ${describeElement(cell)}`] : []), ...brokenWords.map(([word]) => `broken word: ${word}`)];
    }));
  }

  function findFigureErrors(minFontSize) {
    const errors = listVisible('img[src^="data:image/svg"]').map((image) => `cannot be inspected: ${image.alt}`);
    for (const svg of listVisible("svg[viewBox]")) {
      const [outer, boxes] = [svg.getBoundingClientRect(), []];
      for (const text of [...svg.querySelectorAll("text")].filter((element) => element.textContent.trim())) {
        const [box, { a, b }] = [text.getBoundingClientRect(), text.getScreenCTM()];
        const size = parseFloat(getComputedStyle(text).fontSize) * Math.hypot(a, b);
        // A text's box includes about a third of its size in leading.
        const overlapsBox = (other) => Math.min(box.right, other.right) - Math.max(box.left, other.left) > size / 3
          && Math.min(box.bottom, other.bottom) - Math.max(box.top, other.top) > size / 3;
        if (size < minFontSize) errors.push(`${size.toFixed(1)} pixels: ${describeElement(text)}`);
        if (exceedsWidth(box, outer)) errors.push(`outside its figure: ${describeElement(text)}`);
        if (boxes.some(overlapsBox)) errors.push(`overlaps other text: ${describeElement(text)}`);
        boxes.push(box);
      }
    }
    return errors;
  }

  // Return the channels of the CSS `color` at `opacity` over the channels `background`.
  function blendColor(color, background, opacity = 1) {
    const [red, green, blue, alpha = 1] = color.match(/[\d.]+/g)?.map(Number) ?? [0, 0, 0, 0];
    return [red, green, blue].map((value, index) => background[index] + alpha * opacity * (value - background[index]));
  }

  function getBackground(element) {
    return element ? blendColor(getComputedStyle(element).backgroundColor, getBackground(element.parentElement)) : [255, 255, 255];
  }

  // WCAG 2's relative luminance, plus 0.05.
  function computeLuminance(channels) {
    const linear = channels.map((value) => (value <= 10 ? value / 3294.6 : ((value / 255 + 0.055) / 1.055) ** 2.4));
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2] + 0.05;
  }

  function computeContrast(color, background, opacity) {
    const ratio = computeLuminance(blendColor(color, background, opacity)) / computeLuminance(background);
    return Math.max(ratio, 1 / ratio);
  }

  // Return the background of the SVG element `text`, which may lie on a bar or a box.
  function getLabelBackground(text) {
    const box = text.getBoundingClientRect();
    const centre = new DOMPoint(box.x + box.width / 2, box.y + box.height / 2);
    return [...text.ownerSVGElement.querySelectorAll("g > path")]
      .filter((path) => path.isPointInFill(centre.matrixTransform(path.getScreenCTM().inverse())))
      .map((path) => getComputedStyle(path))
      .reduce((background, style) => blendColor(style.fill, background, style.fillOpacity * style.opacity), getBackground(text));
  }

  // WCAG's level AA: 4.5 for text, and 3 for lines and marks.
  function findContrastErrors() {
    const errors = [];
    for (const { parentElement: element } of listTextNodes()) {
      const style = getComputedStyle(element);
      const ratio = element instanceof SVGElement
        ? computeContrast(style.fill, getLabelBackground(element))
        : computeContrast(style.color, getBackground(element));
      if (ratio < 4.5) errors.push(`contrast ${ratio.toFixed(1)}: ${describeElement(element)}`);
    }
    for (const mark of listVisible("svg :is(path, use, circle, line, polyline, rect)")) {
      const [style, background] = [getComputedStyle(mark), getBackground(mark)];
      const ratio = Math.max(...["fill", "stroke"].map((paint) => computeContrast(style[paint], background, style[`${paint}Opacity`] * style.opacity)));
      const isBackground = /^(fill: var\(--color-background[^;]*|fill: none)$/.test(mark.getAttribute("style"));
      const isShading = style.stroke === "none" && style.fillOpacity * style.opacity < 0.25;
      const isGridLine = mark.style.stroke.includes("--color-border");
      if (ratio < 3 && !isBackground && !isShading && !isGridLine) errors.push(`contrast ${ratio.toFixed(1)}: <${mark.localName}> ${style.fill} ${style.stroke}`);
    }
    for (const mark of listVisible(".bar-cell span, .icon-array span")) {
      const style = getComputedStyle(mark);
      const color = style.borderTopWidth === "0px" ? style.backgroundColor : style.borderTopColor;
      if (computeContrast(color, getBackground(mark.parentElement)) < 3) errors.push(`low contrast: a mark in ${color}`);
    }
    return errors;
  }

  window.checks = { findScrollErrors, findCellErrors, findFigureErrors, findContrastErrors, isDark: () => getBackground(document.body)[0] < 64 };
})();
