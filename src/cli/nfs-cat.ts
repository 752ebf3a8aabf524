import type { Command } from 'commander';
import { VerblineError } from '../errors.js';
import { remoteChunks } from '../nfs/client/copy/files.js';
import { remoteSide } from '../nfs/client/copy/remote.js';
import { attempt } from '../nfs/client/errors.js';
import type { Session } from '../nfs/client/session.js';
import { addClientOptions, type ClientFlags, URL_HELP, withSession } from './nfs-connect.js';
import { addExample } from './options.js';
import { formatBytes, printResult } from './output.js';

/** The JSON document is built in memory. */
const MAX_JSON_BYTES = 16_000_000;

export function define(command: Command): void {
  addClientOptions(command.argument('<url>', URL_HELP)).action((url: string, flags: ClientFlags) =>
    withSession(url, flags, (session) => (flags.json ? printJson : printBytes)(chunksOf(session, url))),
  );
  addExample(command, 'verbline nfs cat nfs://10.0.0.2/export/notes.txt');
}

async function* chunksOf(session: Session, url: string): AsyncGenerator<Buffer> {
  const { nfs, origin, root, path } = session;
  const file = await attempt('read', url, () => remoteSide(nfs, origin, root).locate(path, true));
  yield* remoteChunks({ session, bulk: nfs }, file);
}

async function printBytes(chunks: AsyncIterable<Buffer>): Promise<void> {
  // A chunk is only on loan, so it must be out before the next is asked for. The stream reports its own errors.
  for await (const chunk of chunks) await new Promise((written) => process.stdout.write(chunk, written));
}

async function printJson(chunks: AsyncIterable<Buffer>): Promise<void> {
  const started = performance.now();
  const kept: Buffer[] = [];
  let bytes = 0;
  for await (const chunk of chunks) {
    bytes += chunk.length;
    if (bytes > MAX_JSON_BYTES) {
      throw new VerblineError('EFBIG', {
        problem: `The file has more than ${formatBytes(MAX_JSON_BYTES)}, which is the most that --json holds.`,
        nextStep: 'Leave out --json, or use `verbline nfs cp`.',
      });
    }
    kept.push(Buffer.from(chunk));
  }
  const seconds = (performance.now() - started) / 1000;
  printResult(true, { bytes, seconds, base64: Buffer.concat(kept).toString('base64') }, '');
}
