// The queue in words: the tally of the verdicts, and why there is nothing to show.

import { $, number } from "./dom.js";
import { wordsFor } from "./words.js";

export function drawTally(queue) {
  const verdicts = [...queue.verdicts.values()];
  const tally = (words, label) => verdicts.filter((one) => one.label === label && wordsFor(one) === words).length;
  const parts = queue.vocabularies().flatMap((words) => ["good", "bad"].map((label) => `${number(tally(words, label))} ${words[label]}`));
  if (queue.count("skip")) parts.push(`${number(queue.count("skip"))} skipped`);
  $("#tally").textContent = parts.join(", ");
  $("#export-slides").hidden = !queue.rows[0]?.slide;
}

export function explainEmptiness(queue) {
  const { rows, filters, isScoring, wanted, verdicts } = queue;
  const isUnfiltered = filters.verdict === "todo" && !filters.product && !filters.folder;
  const skipped = rows.filter((row) => verdicts.get(row.key)?.label === "skip").length;
  let words = ["Nothing matches", "No image or region fits these filters. Choose others."];
  if (!queue.isLoaded) {
    words = ["Loading…", ""];
  } else if (wanted) {
    words = ["Scoring…", "The image that you were at comes back once it is scored. You can choose another from the list."];
  } else if (isScoring && (isUnfiltered || !rows.length)) {
    words = ["Scoring…", "Images appear here as they are scored, and you can begin with the first."];
  } else if (!rows.length) {
    words = ["Nothing to review", "No image could be scored. See any message above, and run offnorm review on other files."];
  } else if (isUnfiltered) {
    const heading = skipped ? `All done, except ${number(skipped)} that you skipped` : "All done";
    words = [heading, "Open Learn to teach the model, or choose another filter to look again."];
  }
  $("#show-skipped").hidden = !skipped || !isUnfiltered;
  [$("#empty h2").textContent, $("#empty p").textContent] = words;
}
