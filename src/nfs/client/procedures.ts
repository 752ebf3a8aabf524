// NFSv3's procedures as methods. A failed status is thrown as a Refusal.
import { setMaxListeners } from 'node:events';
import { errorCode } from '../../errors.js';
import type { Runtime } from '../../os/runtime.js';
import type { PooledBuffer, RpcClient, XdrReader, XdrWriter } from '../../rpc/index.js';
import {
  type Attributes,
  CreateMode,
  type FileSystemUsage,
  FileType,
  type Handle,
  MAX_PATH_BYTES,
  type NameInDirectory,
  type NewAttributes,
  NFS_PROGRAM,
  NFS_VERSION,
  NfsProcedure,
  NfsStatus,
  readAttributes,
  readChange,
  readHandle,
  readOptionalAttributes,
  type Stability,
  VERIFIER_BYTES,
  writeNameInDirectory,
  writeNewAttributes,
} from '../protocol/index.js';
import { Refusal, refusalOf, unless } from './errors.js';

/** A file, folder or link on the server. */
export interface RemoteFile {
  readonly handle: Handle;
  readonly attributes: Attributes;
}

/** A reply may leave out either part. */
export type PartialFile = { readonly [Key in keyof RemoteFile]?: RemoteFile[Key] | undefined };

export interface ListingPosition {
  readonly cookie: bigint;
  readonly verifier: Buffer;
}

export interface ListingPage {
  readonly entries: (PartialFile & { readonly name: Buffer; readonly cookie: bigint })[];
  readonly verifier: Buffer;
  readonly eof: boolean;
}

export interface Channel {
  readonly rpc: RpcClient;
  readonly runtime: Runtime;
  /** How long a server may keep answering "try later". */
  readonly timeoutMs: number;
  /** The server has said "try later" for a while. */
  onBusy(): void;
}

interface Request<T> {
  encode(args: XdrWriter): unknown;
  /** Reads what follows a status of OK. */
  decode(results: XdrReader): T;
  readonly maxResultBytes?: number;
  readonly receiveInto?: Buffer;
  /**
   * A call that is sent again after a lost connection may already have run, and a restarted server cannot remember
   * that. If it then fails with `status`, `confirm` looks for its effect, and gives the result if that is there.
   */
  readonly ifResent?: { readonly status: NfsStatus; confirm(): Promise<T | undefined> };
}

const FIRST_PAUSE_MS = 20;
const LONGEST_PAUSE_MS = 2000;
/** A result's status, attributes and length words. */
const RESULT_OVERHEAD_BYTES = 128;

const done = () => true;

function readCreated(results: XdrReader): PartialFile {
  return { handle: results.optional(readHandle), attributes: readOptionalAttributes(results) };
}

/** For the many results that begin with the object's attributes. */
function pastAttributes(results: XdrReader): XdrReader {
  readOptionalAttributes(results);
  return results;
}

export class Procedures {
  readonly #channel: Channel;
  readonly signal: AbortSignal | undefined;

  constructor(channel: Channel, signal?: AbortSignal) {
    this.#channel = channel;
    this.signal = signal;
  }

  get runtime(): Runtime {
    return this.#channel.runtime;
  }

  /** The same procedures, whose calls end when `signal` is aborted. */
  until(signal: AbortSignal | undefined): Procedures {
    // Each call in flight listens to it.
    if (signal) setMaxListeners(0, signal);
    return new Procedures(this.#channel, signal);
  }

  allocate(bytes: number): Promise<PooledBuffer> {
    return this.#channel.rpc.allocate(bytes, this.signal);
  }

  getattr(file: Handle): Promise<Attributes> {
    return this.#call(NfsProcedure.GETATTR, { encode: (args) => args.opaque(file), decode: readAttributes });
  }

  async setattr(file: Handle, attributes: NewAttributes): Promise<void> {
    await this.#call(NfsProcedure.SETATTR, {
      encode: (args) => writeNewAttributes(args.opaque(file), attributes).bool(false),
      decode: done,
    });
  }

  async lookup(place: NameInDirectory): Promise<RemoteFile> {
    const found = await this.#call(NfsProcedure.LOOKUP, {
      encode: (args) => writeNameInDirectory(args, place),
      decode: (results) => ({ handle: readHandle(results), attributes: readOptionalAttributes(results) }),
    });
    return this.complete(place, found);
  }

  /** Undefined if there is no such name. */
  find(place: NameInDirectory): Promise<RemoteFile | undefined> {
    return this.lookup(place).catch(unless('ENOENT'));
  }

  /** Asks for what a reply left out. */
  async complete(place: NameInDirectory, { handle, attributes }: PartialFile): Promise<RemoteFile> {
    return handle ? { handle, attributes: attributes ?? (await this.getattr(handle)) } : this.lookup(place);
  }

  /** Those of the `Access` bits that the caller has. */
  access(file: Handle, wanted: number): Promise<number> {
    return this.#call(NfsProcedure.ACCESS, {
      encode: (args) => args.opaque(file).uint32(wanted),
      decode: (results) => pastAttributes(results).uint32(),
    });
  }

  readlink(link: Handle): Promise<Buffer> {
    return this.#call(NfsProcedure.READLINK, {
      encode: (args) => args.opaque(link),
      decode: (results) => pastAttributes(results).opaque(MAX_PATH_BYTES),
      maxResultBytes: RESULT_OVERHEAD_BYTES + MAX_PATH_BYTES,
    });
  }

  read(file: Handle, position: number, into: Buffer): Promise<{ count: number; eof: boolean; size?: bigint }> {
    return this.#call(NfsProcedure.READ, {
      encode: (args) => args.opaque(file).uint64(position).uint32(into.length),
      decode(results) {
        const size = readOptionalAttributes(results)?.size;
        const claimed = results.uint32();
        const eof = results.bool();
        const count = results.placedOpaque(into.length).length;
        return { count: Math.min(count, claimed), eof: eof && count >= claimed, size };
      },
      maxResultBytes: RESULT_OVERHEAD_BYTES,
      receiveInto: into,
    });
  }

  write(
    file: Handle,
    position: number,
    data: Buffer,
    stability: Stability,
  ): Promise<{ count: number; stability: number; verifier: bigint }> {
    return this.#call(NfsProcedure.WRITE, {
      encode: (args) => args.opaque(file).uint64(position).uint32(data.length).uint32(stability).placedOpaque(data),
      decode(results) {
        readChange(results);
        return { count: results.uint32(), stability: results.uint32(), verifier: results.uint64() };
      },
    });
  }

  /** Syncs the whole file, and gives the write verifier. */
  commit(file: Handle): Promise<bigint> {
    return this.#call(NfsProcedure.COMMIT, {
      encode: (args) => args.opaque(file).uint64(0).uint32(0),
      decode(results) {
        readChange(results);
        return results.uint64();
      },
    });
  }

  /** Fails with EEXIST if the name is taken, unless the call was sent again: see `createExclusive`. */
  async create(place: NameInDirectory, attributes: NewAttributes): Promise<RemoteFile> {
    const created = await this.#call(NfsProcedure.CREATE, {
      encode: (args) => writeNewAttributes(writeNameInDirectory(args, place).uint32(CreateMode.GUARDED), attributes),
      decode: readCreated,
      ifResent: { status: NfsStatus.EXIST, confirm: () => this.#findEmptyFile(place) },
    });
    return this.complete(place, created);
  }

  /** Succeeds for exactly one of several clients, even across a restart of the server. */
  async createExclusive(place: NameInDirectory, mode: number): Promise<RemoteFile> {
    const [high, low] = [this.runtime.random(), this.runtime.random()];
    const created = await this.#call(NfsProcedure.CREATE, {
      encode: (args) => writeNameInDirectory(args, place).uint32(CreateMode.EXCLUSIVE).uint32(high).uint32(low),
      decode: readCreated,
    }).catch(unless('ENOTSUP'));
    if (!created) return this.create(place, { mode });
    const file = await this.complete(place, created);
    // The server keeps the verifier in the file's times until they are set.
    await this.setattr(file.handle, { mode, atime: 'now', mtime: 'now' });
    return file;
  }

  async mkdir(place: NameInDirectory, mode: number): Promise<RemoteFile> {
    const created = await this.#call(NfsProcedure.MKDIR, {
      encode: (args) => writeNewAttributes(writeNameInDirectory(args, place), { mode }),
      decode: readCreated,
      ifResent: { status: NfsStatus.EXIST, confirm: () => this.#findOfType(place, FileType.DIR) },
    });
    return this.complete(place, created);
  }

  async symlink(place: NameInDirectory, target: Buffer): Promise<RemoteFile> {
    const confirm = async () => {
      const link = await this.#findOfType(place, FileType.LNK);
      return link && target.equals(await this.readlink(link.handle)) ? link : undefined;
    };
    const created = await this.#call(NfsProcedure.SYMLINK, {
      encode: (args) => writeNewAttributes(writeNameInDirectory(args, place), { mode: 0o777 }).placedOpaque(target),
      decode: readCreated,
      ifResent: { status: NfsStatus.EXIST, confirm },
    });
    return this.complete(place, created);
  }

  remove(place: NameInDirectory): Promise<void> {
    return this.#unlink(NfsProcedure.REMOVE, place);
  }

  rmdir(place: NameInDirectory): Promise<void> {
    return this.#unlink(NfsProcedure.RMDIR, place);
  }

  /** `file` is what `from` names now. */
  async rename(file: RemoteFile, from: NameInDirectory, to: NameInDirectory): Promise<void> {
    await this.#call(NfsProcedure.RENAME, {
      encode: (args) => writeNameInDirectory(writeNameInDirectory(args, from), to),
      decode: done,
      ifResent: { status: NfsStatus.NOENT, confirm: () => this.#confirmName(to, file) },
    });
  }

  async link(file: RemoteFile, place: NameInDirectory): Promise<void> {
    await this.#call(NfsProcedure.LINK, {
      encode: (args) => writeNameInDirectory(args.opaque(file.handle), place),
      decode: done,
      ifResent: { status: NfsStatus.EXIST, confirm: () => this.#confirmName(place, file) },
    });
  }

  /** READDIRPLUS if `plus`, whose entries may have handles and attributes; else READDIR. */
  readdir(directory: Handle, from: ListingPosition, maxBytes: number, plus: boolean): Promise<ListingPage> {
    const readEntry = (results: XdrReader): ListingPage['entries'][number] => {
      results.uint64(); // The file's id.
      const name = results.opaque(MAX_PATH_BYTES);
      const cookie = results.uint64();
      if (!plus) return { name, cookie };
      return { name, cookie, attributes: readOptionalAttributes(results), handle: results.optional(readHandle) };
    };
    return this.#call(plus ? NfsProcedure.READDIRPLUS : NfsProcedure.READDIR, {
      encode(args) {
        args.opaque(directory).uint64(from.cookie).fixedOpaque(from.verifier).uint32(maxBytes);
        if (plus) args.uint32(maxBytes);
      },
      decode: (results) => ({
        verifier: pastAttributes(results).fixedOpaque(VERIFIER_BYTES),
        entries: results.list(maxBytes, readEntry),
        eof: results.bool(),
      }),
      maxResultBytes: RESULT_OVERHEAD_BYTES + maxBytes,
    });
  }

  fsstat(file: Handle): Promise<FileSystemUsage> {
    return this.#call(NfsProcedure.FSSTAT, {
      encode: (args) => args.opaque(file),
      decode: (results) => ({
        totalBytes: pastAttributes(results).uint64(),
        freeBytes: results.uint64(),
        availableBytes: results.uint64(),
        totalFiles: results.uint64(),
        freeFiles: results.uint64(),
        availableFiles: results.uint64(),
      }),
    });
  }

  /** The most that one READ and one WRITE may carry. */
  fsinfo(root: Handle): Promise<{ maxRead: number; maxWrite: number }> {
    return this.#call(NfsProcedure.FSINFO, {
      encode: (args) => args.opaque(root),
      decode(results) {
        const maxRead = pastAttributes(results).uint32();
        results.skip(8); // The preferred size and multiple of a READ.
        return { maxRead, maxWrite: results.uint32() };
      },
    });
  }

  async #unlink(procedure: number, place: NameInDirectory): Promise<void> {
    await this.#call(procedure, {
      encode: (args) => writeNameInDirectory(args, place),
      decode: done,
      ifResent: { status: NfsStatus.NOENT, confirm: async () => true },
    });
  }

  async #findOfType(place: NameInDirectory, type: FileType): Promise<RemoteFile | undefined> {
    const file = await this.find(place);
    return file?.attributes.type === type ? file : undefined;
  }

  async #findEmptyFile(place: NameInDirectory): Promise<RemoteFile | undefined> {
    const file = await this.#findOfType(place, FileType.REG);
    return file?.attributes.size === 0n ? file : undefined;
  }

  async #confirmName(place: NameInDirectory, file: RemoteFile): Promise<true | undefined> {
    return (await this.find(place))?.attributes.fileid === file.attributes.fileid || undefined;
  }

  async #call<T>(procedure: number, request: Request<T>): Promise<T> {
    const { rpc, runtime, timeoutMs, onBusy } = this.#channel;
    const { encode, maxResultBytes, receiveInto, ifResent } = request;
    const started = runtime.now();
    let mayHaveRun = false;
    const decode = (results: XdrReader, resent: boolean): T | Refusal => {
      mayHaveRun ||= resent;
      const status = results.uint32();
      return status === NfsStatus.OK ? request.decode(results) : refusalOf(status);
    };
    for (let pauseMs = FIRST_PAUSE_MS; ; pauseMs = Math.min(2 * pauseMs, LONGEST_PAUSE_MS)) {
      this.signal?.throwIfAborted();
      const outcome = await rpc.call({
        program: NFS_PROGRAM,
        version: NFS_VERSION,
        procedure,
        encode,
        decode,
        maxResultBytes,
        receiveInto,
        signal: this.signal,
      });
      if (!(outcome instanceof Refusal)) return outcome;
      const confirmed = mayHaveRun && outcome.detail.status === ifResent?.status && (await ifResent?.confirm());
      if (confirmed) return confirmed;
      if (errorCode(outcome) !== 'EAGAIN' || runtime.now() + pauseMs > started + timeoutMs) throw outcome;
      if (pauseMs === LONGEST_PAUSE_MS) onBusy();
      await this.#pause(pauseMs);
    }
  }

  /** Ends early if the signal is aborted. */
  #pause(delayMs: number): Promise<void> {
    return new Promise((resolve) => {
      const wake = () => {
        timer.cancel();
        this.signal?.removeEventListener('abort', wake);
        resolve();
      };
      const timer = this.runtime.setTimer(delayMs, wake);
      this.signal?.addEventListener('abort', wake);
    });
  }
}
