// Calls to the server, and the one line in which everything that changes the review waits its turn.

import { $, tell } from "./dom.js";

const PATIENCE_MS = 30_000;

class Refusal extends Error {
  constructor(message, status) {
    super(message);
    this.status = status; // 0 if there was no answer
  }
}

/** Every call is safe to repeat, and one whose answer is lost is repeated once. */
export async function call(method, path, body) {
  const { status, answer } = await ask(method, path, body).catch(() => ask(method, path, body)).catch(() => {
    throw new Refusal("The review did not answer. The page shows how things stand as soon as it does.", 0);
  });
  if (status < 400) return answer;
  throw new Refusal(answer?.detail ?? "Something went wrong. See offnorm.log in the review folder.", status);
}

async function ask(method, path, body) {
  const content = body && { headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  // Under the page's own policy, some browsers would hide the origin that the server checks.
  const options = { method, referrerPolicy: "strict-origin", signal: AbortSignal.timeout(PATIENCE_MS), ...content };
  const response = await fetch(`api/${path}`, options);
  const isJson = response.status !== 204 && response.headers.get("Content-Type") === "application/json";
  return { status: response.status, answer: isJson ? await response.json() : null };
}

export const get = (path) => call("GET", path);

/** A picture that is ready to draw. */
export async function picture(path) {
  const load = () =>
    new Promise((resolve) => {
      const image = Object.assign(new Image(), { onload: () => resolve(image), onerror: () => resolve(null), src: `api/${path}` });
    });
  // If it fails, `get` throws the server's reason. If there is none, the connection may have been lost for a moment.
  const image = (await load()) ?? (await get(path).then(load));
  if (image) return image;
  throw new Refusal("The browser cannot show this picture. Skip it.", 415);
}

/** A tile. Unlike a picture, it is given up if it takes too long. */
export async function bitmap(path) {
  const response = await fetch(`api/${path}`, { signal: AbortSignal.timeout(PATIENCE_MS) }).catch(() => null);
  if (response?.ok) return createImageBitmap(await response.blob());
  const answer = await response?.json().catch(() => null);
  throw new Refusal(response ? (answer?.detail ?? "See offnorm.log in the review folder.") : "There was no answer.", response?.status ?? 0);
}

let last = Promise.resolve();
let failures = 0;

/** Runs `work` after all earlier work. The promise rejects if it fails. */
export function inTurn(work) {
  const result = last.then(work);
  last = result.catch(() => {});
  return result;
}

/** For what the user asks. If it fails, what was asked meanwhile is dropped, so that the reason stays in sight. */
export function act(work) {
  const failuresBefore = failures;
  return inTurn(async () => {
    if (failures !== failuresBefore) return;
    tell($("#error"), "");
    try {
      await work();
    } catch (error) {
      failures += 1;
      tell($("#error"), error.message);
    }
  });
}
