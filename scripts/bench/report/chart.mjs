const ROW = 22;
const LABEL_WIDTH = 180;
const BAR_WIDTH = 420;

/** Panels of horizontal bars, as SVG. A panel is `{ title, bars: [label, value, text][] }`. */
export function chart(panels) {
  const parts = [];
  let y = 0;
  for (const { title, bars } of panels) {
    y += 36;
    parts.push(`<text x="16" y="${y}" font-weight="600" font-size="14">${title}</text>`);
    const longest = Math.max(...bars.map(([, value]) => value));
    for (const [label, value, text] of bars) {
      y += ROW;
      const width = Math.max(1, Math.round((value / longest) * BAR_WIDTH));
      parts.push(
        `<text x="${LABEL_WIDTH - 8}" y="${y}" text-anchor="end">${label}</text>`,
        `<rect x="${LABEL_WIDTH}" y="${y - 12}" width="${width}" height="15" rx="2" fill="${label.startsWith("Keelson") ? "#0b6e8a" : "#b4bcc4"}"/>`,
        `<text x="${LABEL_WIDTH + width + 6}" y="${y}">${text}</text>`,
      );
    }
  }
  const size = `width="${LABEL_WIDTH + BAR_WIDTH + 70}" height="${y + 20}"`;
  const background = `<rect ${size} fill="#fff"/>`;
  return `<svg xmlns="http://www.w3.org/2000/svg" ${size} font-family="sans-serif" font-size="12" fill="#1c2530">\n${[background, ...parts].join("\n")}\n</svg>\n`;
}
