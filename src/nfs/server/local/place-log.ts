// The map from files to their names, on disk. docs/nfs-server.md gives the format.
import { type FileHandle, open, readFile } from 'node:fs/promises';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { crc32 } from 'node:zlib';
import { errorCode } from '../../../errors.js';
import type { Runtime, Timer } from '../../../os/runtime.js';
import type { ByteString } from '../file-system.js';
import { FILE_ID_BYTES, type FileId, ROOT_ID } from './file-id.js';
import { replaceFile } from './state-folder.js';

/** A name of a file, and perhaps more of them. */
export interface Place {
  readonly parent: FileId;
  readonly name: ByteString;
  readonly next: Place | undefined;
}

const HEADER = Buffer.from('VLPL\0\0\0\x01', 'latin1');
const RECORD = { crc: 0, kind: 4, nameBytes: 5, id: 6, parent: 22, name: 38 } as const;
const Kind = { FORGET: 0, ONLY_PLACE: 1, BETTER_PLACE: 2 } as const;
const FLUSH_DELAY_MS = 500;
const FILES_IN_A_WRITE = 2048;
const RECORDS_IN_A_TURN = 2048;
const SPARE_RECORDS = 10_000;

function encode(kind: number, id: FileId, parent: FileId, name: ByteString): Buffer {
  const record = Buffer.from(`\0\0\0\0${String.fromCharCode(kind, name.length)}${id}${parent}${name}`, 'latin1');
  record.writeUInt32BE(crc32(record.subarray(RECORD.kind)));
  return record;
}

/** Records that replace all that was known of the file, so writing them twice does no harm. */
function recordsOf(id: FileId, place: Place | undefined): Buffer[] {
  if (!place) return [encode(Kind.FORGET, id, ROOT_ID, '')];
  if (!place.next) return [encode(Kind.ONLY_PLACE, id, place.parent, place.name)];
  return [...recordsOf(id, place.next), encode(Kind.BETTER_PLACE, id, place.parent, place.name)];
}

const isPlainName = (name: ByteString) => /^(?!\.\.?$)[^/\0]+$/.test(name);

/** Applies records up to the first that is torn, and returns their number if none was. `newer` files keep their places. */
async function replay(log: Buffer, places: Map<FileId, Place>, newer: Set<FileId>): Promise<number | undefined> {
  if (!log.subarray(0, HEADER.length).equals(HEADER)) return undefined;
  const parents = new Map<FileId, FileId>();
  let records = 0;
  for (let at = HEADER.length; at < log.length; records++) {
    if ((records + 1) % RECORDS_IN_A_TURN === 0) await nextTurn();
    const end = at + RECORD.name + (log[at + RECORD.nameBytes] ?? 0);
    if (end > log.length || log.readUInt32BE(at) !== crc32(log.subarray(at + RECORD.kind, end))) return undefined;
    const kind = log[at + RECORD.kind];
    const id = log.toString('latin1', at + RECORD.id, at + RECORD.id + FILE_ID_BYTES);
    const parent = log.toString('latin1', at + RECORD.parent, at + RECORD.name);
    const name = log.toString('latin1', at + RECORD.name, end);
    at = end;
    if (newer.has(id)) continue;
    if (kind === Kind.FORGET) places.delete(id);
    else if (isPlainName(name)) {
      // Siblings share one string for their parent.
      if (!parents.has(parent)) parents.set(parent, parent);
      const next = kind === Kind.BETTER_PLACE ? places.get(id) : undefined;
      places.set(id, { parent: parents.get(parent)!, name, next });
    }
  }
  return records;
}

/** Changes reach the disk a moment after the reply. What a crash loses, a search of the export finds again. */
export class PlaceLog {
  readonly places = new Map<FileId, Place>();
  replayed = Promise.resolve();
  #changed = new Set<FileId>();
  /** In the file; undefined if it must be written anew before anything is added. */
  #records: number | undefined;
  #file: FileHandle | undefined;
  #timer: Timer | undefined;
  #flushed = Promise.resolve();
  #isFailing = false;

  constructor(
    readonly path: string,
    readonly runtime: Runtime,
    readonly onError: (error: Error) => void,
  ) {}

  /** A long log goes on being replayed after this, until `replayed`, so that it does not delay the server's start. */
  async load(): Promise<void> {
    try {
      this.replayed = this.#flushed = replay(await readFile(this.path), this.places, this.#changed).then((records) => {
        this.#records = records;
      });
    } catch (error) {
      if (errorCode(error) !== 'ENOENT') throw error;
    }
  }

  set(id: FileId, place: Place | undefined): void {
    if (place) this.places.set(id, place);
    else this.places.delete(id);
    this.#changed.add(id);
    this.#timer ??= this.runtime.setTimer(FLUSH_DELAY_MS, () => this.#flush());
  }

  async close(): Promise<void> {
    this.#timer?.cancel();
    await this.#flush();
    await this.#file?.close();
  }

  #flush(): Promise<void> {
    this.#timer = undefined;
    this.#flushed = this.#flushed.then(async () => {
      try {
        if (this.#changed.size > 0) await this.#write();
        this.#isFailing = false;
      } catch (error) {
        this.#records = undefined;
        if (!this.#isFailing) this.onError(error as Error);
        this.#isFailing = true;
      }
    });
    return this.#flushed;
  }

  async #write(): Promise<void> {
    const changed = this.#changed;
    this.#changed = new Set();
    if (this.#records === undefined || this.#records > 2 * this.places.size + SPARE_RECORDS) {
      await this.#file?.close();
      this.#file = undefined;
      await replaceFile(this.path, async (file) => {
        await file.appendFile(HEADER);
        await this.#append(file, this.places.keys());
      });
      this.#records = this.places.size;
    } else {
      this.#file ??= await open(this.path, 'a');
      await this.#append(this.#file, changed);
      await this.#file.datasync();
      this.#records += changed.size;
    }
  }

  /** In pieces, so that calls are answered meanwhile. */
  async #append(file: FileHandle, ids: Iterable<FileId>): Promise<void> {
    const records: Buffer[] = [];
    for (const id of ids) {
      records.push(...recordsOf(id, this.places.get(id)));
      if (records.length >= FILES_IN_A_WRITE) await file.appendFile(Buffer.concat(records.splice(0)));
    }
    await file.appendFile(Buffer.concat(records));
  }
}
