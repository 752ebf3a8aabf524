import type { Resource } from '../verbs/index.js';

/** Makes a `Resource` of a function, which then runs only once. */
export function closeOnce(close: () => Promise<unknown>): Resource {
  let closing: Promise<void> | undefined;
  const once = () => (closing ??= close().then(() => {}));
  return { close: once, [Symbol.asyncDispose]: once };
}

/** Closes the last first, and empties the list. */
async function closeAll(resources: Pick<Resource, 'close'>[]): Promise<void> {
  for (const resource of resources.splice(0).reverse()) await resource.close();
}

/** Builds something from several resources. If `build` fails, those that it passed to `keep` are closed. */
export async function assemble<T>(
  build: (keep: <R extends Pick<Resource, 'close'>>(resource: R) => R, parts: Resource) => Promise<T>,
): Promise<T> {
  const kept: Pick<Resource, 'close'>[] = [];
  const parts = closeOnce(() => closeAll(kept));
  try {
    return await build((resource) => {
      kept.push(resource);
      return resource;
    }, parts);
  } catch (error) {
    await parts.close();
    throw error;
  }
}
