// Open files, kept between calls for the kernel's read-ahead, its write errors, and overlayfs's directory cookies.
import type { Runtime, Timer } from '../../../os/runtime.js';
import type { FileId } from './file-id.js';
import type { Use } from './reading.js';

const MAX_DESCRIPTORS = 256;
/** A descriptor is closed when a whole such period has passed without its use. */
const SWEEP_MS = 5000;
const USES: readonly Use[] = ['read', 'write', 'list'];

export interface OpenFile {
  readonly fd: number;
  /** Written since write-back was last started. */
  dirtyBytes: number;
  isWritingBack: boolean;
}

interface Entry {
  readonly opened: Promise<OpenFile>;
  users: number;
  usedLately: boolean;
}

export class DescriptorCache {
  /** Least recently used first. */
  readonly #entries = new Map<string, Entry>();
  readonly #closing = new Set<Promise<void>>();
  #sweep: Timer | undefined;

  constructor(
    readonly runtime: Runtime,
    readonly closeDescriptor: (fd: number) => Promise<void>,
  ) {}

  /** The descriptor stays open until `work` settles. */
  async use<T>(id: FileId, use: Use, open: () => Promise<number>, work: (file: OpenFile) => Promise<T>): Promise<T> {
    const key = use + id;
    for (;;) {
      const cached = this.#entries.get(key);
      const entry = cached ?? this.#open(open);
      this.#entries.delete(key);
      this.#entries.set(key, entry);
      entry.users++;
      entry.usedLately = true;
      if (this.#entries.size > MAX_DESCRIPTORS) this.#evict(this.#entries.keys().next().value!);
      let file: OpenFile;
      try {
        file = await entry.opened;
      } catch (error) {
        if (this.#entries.get(key) === entry) this.#entries.delete(key);
        // Another caller's refusal need not be this one's.
        if (cached) continue;
        throw error;
      }
      try {
        return await work(file);
      } finally {
        this.#release(entry);
      }
    }
  }

  /** Lets the kernel free a removed file's space. */
  forget(id: FileId): void {
    for (const use of USES) this.#evict(use + id);
  }

  /** No descriptor may be in use. */
  async close(): Promise<void> {
    this.#sweep?.cancel();
    for (const key of this.#entries.keys()) this.#evict(key);
    await Promise.all(this.#closing);
  }

  #open(open: () => Promise<number>): Entry {
    this.#sweepLater();
    // The cache itself is the first user.
    return { opened: open().then((fd) => ({ fd, dirtyBytes: 0, isWritingBack: false })), users: 1, usedLately: true };
  }

  #evict(key: string): void {
    const entry = this.#entries.get(key);
    this.#entries.delete(key);
    if (entry) this.#release(entry);
  }

  #release(entry: Entry): void {
    if (--entry.users > 0) return;
    const closed = entry.opened.then(({ fd }) => this.closeDescriptor(fd)).finally(() => this.#closing.delete(closed));
    this.#closing.add(closed);
  }

  #sweepLater(): void {
    const sweep = () => {
      this.#sweep = undefined;
      for (const [key, entry] of this.#entries) {
        if (!entry.usedLately && entry.users === 1) this.#evict(key);
        entry.usedLately = false;
      }
      if (this.#entries.size > 0) this.#sweepLater();
    };
    this.#sweep ??= this.runtime.setTimer(SWEEP_MS, sweep, { background: true });
  }
}
