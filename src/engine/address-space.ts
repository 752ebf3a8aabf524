/** Memory that the engine gathers from and scatters to. Both return false if it can no longer be reached. */
export interface AddressSpace {
  /** `ahead` more bytes of the same message follow these. */
  read(offset: number, target: Buffer, at: number, length: number, ahead: number): boolean;
  /** With `ahead` above 0, that many more may follow, and these need to land only by the end of the engine's turn. */
  write(offset: number, source: Buffer, at: number, length: number, ahead: number): boolean;
}

/** Memory of this thread. Its length is checked each time, since its owner can detach it. */
export class LocalMemory implements AddressSpace {
  constructor(private readonly bytes: Buffer) {}

  read(offset: number, target: Buffer, at: number, length: number): boolean {
    if (offset + length > this.bytes.length) return false;
    this.bytes.copy(target, at, offset, offset + length);
    return true;
  }

  write(offset: number, source: Buffer, at: number, length: number): boolean {
    if (offset + length > this.bytes.length) return false;
    source.copy(this.bytes, offset, at, at + length);
    return true;
  }
}
