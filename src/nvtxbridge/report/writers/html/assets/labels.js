// Gives a function that fits a name into so many characters, and keeps the part that tells it from the others.
function labelsAmong(texts) {
  const sorted = [...new Set(texts)].sort();
  const forks = new Map(sorted.map((text) => [text, 0]));
  sorted.slice(1).forEach((text, index) => {
    const before = sorted[index];
    let shared = 0;
    while (shared < before.length && before[shared] === text[shared]) shared++;
    for (const each of [before, text]) forks.set(each, Math.max(forks.get(each), shared));
  });

  const cut = (text, room) => (text.length <= room ? text : `${text.slice(0, Math.max(room - 1, 0))}\u2026`);
  const lastStart = (text, pattern, limit) =>
    [...text.matchAll(pattern)].map((found) => found.index).findLast((start) => start <= limit) ?? 0;

  return (text, room) => {
    if (text.length <= room) return text;
    if (room < 4) return "";
    const fork = Math.min(forks.get(text), text.length - 1);
    // Namespaces go first, unless one of them is the difference.
    const head = text.split(/[<(]/)[0];
    const own = lastStart(head, /(?<=::)(?!lambda|operator)/g, fork || Infinity);
    if (text.length - own <= room || fork - own < room - 4) return cut(text.slice(own), room);
    const word = Math.max(lastStart(text, /(?<![A-Za-z\d])[A-Za-z\d]|(?<=[a-z])[A-Z]/g, fork), fork + 4 - room);
    if (room < 16 && text.length - word < room) return `\u2026${text.slice(1 - room)}`;
    const tail = text.slice(Math.min(word, fork)).replace(/^[:. _]+(?=.)/, "");
    const kept = Math.min(Math.max(room - 1 - tail.length, room < 16 ? 0 : room >> 1), word - own);
    if (room < 8) return cut(tail, room);
    return `${text.slice(own, own + kept)}\u2026${cut(tail, room - 1 - kept)}`;
  };
}
