// Gives a function that fits a name into so many pixels. It keeps whole words, around the one that tells the name
// from the others.
function labelsAmong(texts, { fontSize, fontFamily }) {
  const WORD = /\p{Lu}+(?!\p{Ll})|\p{Lu}?\p{Ll}+|\p{N}+|\p{L}/gu;
  const ruler = Object.assign(document.createElement("canvas").getContext("2d"), { font: `${fontSize} ${fontFamily}` });

  // For each text, how much of its start it shares with the most similar one.
  function forksOf(some) {
    const sorted = [...some].sort();
    const forks = new Map(sorted.map((text) => [text, 0]));
    sorted.slice(1).forEach((text, index) => {
      const before = sorted[index];
      let shared = 0;
      while (shared < before.length && before[shared] === text[shared]) shared++;
      for (const each of [before, text]) forks.set(each, Math.max(forks.get(each), shared));
    });
    return forks;
  }

  const ownStart = (text) => [...text.split(/[<(]/)[0].matchAll(/(?<=::)(?!lambda|operator)/g)].at(-1)?.index ?? 0;
  const distinct = [...new Set(texts)];
  const forks = forksOf(distinct);
  const ownForks = forksOf(distinct.map((text) => text.slice(ownStart(text))));

  return (text, room) => {
    const fits = (label) => ruler.measureText(label).width <= room;
    if (room < 12) return "";
    if (fits(text)) return text;
    // Namespaces go first, unless they are the only difference.
    const own = ownStart(text);
    const ownFork = own + (ownForks.get(text.slice(own)) ?? 0);
    const fork = own && ownFork === text.length && forks.get(text) < own ? forks.get(text) : ownFork;
    const words = [...text.matchAll(WORD)].map(({ 0: word, index }) => [index, index + word.length]);
    if (!words.length) return "";
    const between = (first, last) => text.slice(first ? words[first][0] : 0, last < words.length - 1 ? words[last][1] : undefined);
    const label = (first, last) =>
      `${first && words[first][0] !== own ? "\u2026" : ""}${between(first, last)}${last < words.length - 1 ? "\u2026" : ""}`;
    let first = Math.max(words.findLastIndex(([start]) => start <= fork), 0);
    if (words[first][1] <= fork && first < words.length - 1) first++;
    let last = first;
    if (!fits(label(first, last))) return [text.slice(...words[first])].find(fits) ?? "";
    while (first && (fork < own || words[first - 1][0] >= own) && fits(label(first - 1, last))) first--;
    while (last < words.length - 1 && fits(label(first, last + 1))) last++;
    return label(first, last);
  };
}
