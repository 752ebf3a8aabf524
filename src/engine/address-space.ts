/** Memory that the engine gathers from and scatters to. Both return false if it can no longer be reached. */
export interface AddressSpace {
  read(offset: number, target: Buffer, at: number, length: number): boolean;
  write(offset: number, source: Buffer, at: number, length: number): boolean;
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
