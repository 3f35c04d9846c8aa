// Sphinx finds only pages that have every word, and people describe a symptom in words of their own.
// This asks it for each word apart, and ranks a page by the rare words that it has.
document.addEventListener("DOMContentLoaded", () => {
  if (typeof Search === "undefined") return;
  const [NAME, SCORE] = [0, 4];
  const pagesWith = Search.performTermsSearch;
  Search.performTermsSearch = (words, excluded) => {
    const found = new Map();
    for (const word of words) {
      const pages = pagesWith(new Set([word]), excluded);
      const rarity = Math.log(1 + Search._index.docnames.length / pages.length);
      for (const page of pages) {
        const inTitle = page[SCORE] >= Scorer.title ? 1.3 : 1;
        const isCase = page[NAME].startsWith("docs/cases/") ? 1.5 : 1;
        page[SCORE] = (found.get(page[NAME])?.[SCORE] ?? 0) + rarity * inTitle * isCase;
        found.set(page[NAME], page);
      }
    }
    const best = Math.max(...[...found.values()].map((page) => page[SCORE]));
    return [...found.values()].filter((page) => page[SCORE] >= best / 2);
  };
});
