import type { NameInDirectory } from '../protocol/index.js';
import { badReply, unless } from './errors.js';
import { listFiles } from './listing.js';
import { inParallel } from './parallel.js';
import type { Procedures, RemoteFile } from './procedures.js';
import { isDirectory } from './resolve.js';

const REMOVES_IN_FLIGHT = 32;
/** As deep as a path of 4096 bytes reaches. */
const MAX_DEPTH = 2048;

/** Removes a file, a link, or a folder with all that is in it. It never follows a link. */
export async function removeTree(nfs: Procedures, place: NameInDirectory, file: RemoteFile, depth = 0): Promise<void> {
  if (!isDirectory(file)) return nfs.remove(place);
  if (depth > MAX_DEPTH) throw badReply(`has folders nested more than ${MAX_DEPTH} deep`);
  // The listing is complete before it changes, since not every server's cookies survive a removal.
  const entries = await listFiles(nfs, file.handle);
  const remove = (entry: (typeof entries)[number]) =>
    removeTree(nfs, { directory: file.handle, name: entry.name }, entry, depth + 1).catch(unless('ENOENT'));
  const leaves = entries.filter((entry) => !isDirectory(entry));
  await inParallel(leaves, REMOVES_IN_FLIGHT, remove);
  for (const folder of entries.filter(isDirectory)) await remove(folder);
  await nfs.rmdir(place);
}
