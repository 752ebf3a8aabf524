import { closedError } from '../verbs/explanations.js';

/** One program's objects of one kind. */
export class HandleTable<T> extends Map<number, T> {
  private lastHandle = 0;

  constructor(private readonly what: string) {
    super();
  }

  /** Handles are not reused, so a stale one finds nothing. */
  add(create: (handle: number) => T): number {
    const handle = ++this.lastHandle;
    this.set(handle, create(handle));
    return handle;
  }

  find(handle: number): T {
    const object = this.get(handle);
    if (object === undefined) throw closedError(this.what);
    return object;
  }

  take(handle: number): T {
    const object = this.find(handle);
    this.delete(handle);
    return object;
  }
}
