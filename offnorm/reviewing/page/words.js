// What verdicts are called. On a slide, "good" could mean a good outline or good tissue, so it has words of its own.

export const FOR_IMAGES = { good: "good", bad: "bad", keys: { good: "G", bad: "B" }, kind: "Kind of defect" };
export const FOR_SLIDES = { good: "normal tissue", bad: "lesion", keys: { good: "N", bad: "L" }, kind: "Class of lesion" };

/** For a row of the queue, or a verdict. */
export const wordsFor = (subject) => (subject?.slide ? FOR_SLIDES : FOR_IMAGES);

export const labelOf = (verdict) => wordsFor(verdict)[verdict.label] ?? verdict.label;

/** Such as "lesion: tumour". */
export const saying = (verdict) => `${labelOf(verdict)}${verdict.kind && `: ${verdict.kind}`}`;

export const capitalised = (text) => text[0].toUpperCase() + text.slice(1);
