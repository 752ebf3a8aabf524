import { CommandError } from './command-error.js';
import type { Caller, CallerMemory, DeviceFile } from './device-file.js';
import type { EventPipe } from './event-pipe.js';
import { findFile, openFile } from './open-files.js';
import { ANSWER_NO, type REPLY, Remark } from './preload-protocol.js';
import type { ProgramMemory } from './program-memory.js';
import type { Run } from './run.js';
import type { Fields } from './struct.js';

export interface Reply extends Partial<Fields<typeof REPLY>> {
  given?: number[];
  lent?: number[];
}

/** Thrown to ask the process what only it can tell. It then sends the command again, with the answer. */
export class Question implements Reply {
  constructor(
    readonly remark: number,
    readonly address: bigint,
    readonly length = 0n,
  ) {}
}

const range = (address: bigint, length: number): string => `${length} bytes at 0x${address.toString(16)}`;

/** One request of a process, while it is carried out. */
export class Call implements Caller {
  name = 'A call to the RDMA device';
  reply: Reply = {};

  constructor(
    private readonly run: Run,
    private readonly program: ProgramMemory,
    private readonly answer: bigint,
  ) {}

  read(address: bigint, length: number): Buffer {
    const bytes = this.program.memory.read(Number(address), length);
    if (bytes !== undefined) return bytes;
    throw new CommandError(
      'EFAULT',
      `The engine cannot read ${range(address, length)}. The pointer is wild, or the process bars debuggers (PR_SET_DUMPABLE).`,
    );
  }

  write(address: bigint, bytes: Buffer): void {
    if (this.program.memory.write(Number(address), bytes)) return;
    throw new CommandError('EFAULT', `Its response cannot be written to ${range(address, bytes.length)}.`);
  }

  fileAt(descriptor: number): DeviceFile | undefined {
    if (this.answer === 0n) throw new Question(Remark.IDENTIFY_DESCRIPTOR, BigInt(descriptor >>> 0));
    return findFile(this.answer)?.file;
  }

  give<F extends DeviceFile>(address: bigint, kind: number, open: (pipe: EventPipe) => F): F {
    // The preload library will store there without a check of its own.
    this.write(address, Buffer.alloc(4));
    const { file, pipe } = openFile(this.run, open);
    this.reply = { remark: Remark.STORE_DESCRIPTOR, address, length: BigInt(kind), given: [pipe.reader] };
    return file;
  }

  pin(address: bigint, length: number, writable: boolean): CallerMemory {
    if (this.answer === 0n) {
      throw new Question(writable ? Remark.PIN_WRITABLE : Remark.PIN_READABLE, address, BigInt(length));
    }
    const isReadable = (at: number): boolean => this.program.memory.read(Number(address) + at, 1) !== undefined;
    if (this.answer === ANSWER_NO || !isReadable(0) || !isReadable(length - 1)) {
      const wanted = writable ? 'mapped and writable' : 'mapped';
      throw new CommandError('EFAULT', `The ${range(address, length)} are not all ${wanted}.`);
    }
    return this.program.pin(Number(address), length, Number(this.answer));
  }

  follow(address: bigint): CallerMemory {
    return this.program.follow(Number(address));
  }
}
