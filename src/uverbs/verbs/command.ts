import type { Caller } from '../device-file.js';
import { type Struct, struct } from '../struct.js';
import type { VerbsObjects } from './objects.js';

export interface Invocation {
  readonly objects: VerbsObjects;
  readonly caller: Caller;
  /** Where the response will go. */
  readonly responseAddress: bigint;
}

/**
 * One of the commands in rdma/ib_user_verbs.h. The request leaves out the response's address, and the response ends in
 * rxe's own part (rdma/rdma_user_rxe.h).
 */
export interface Command<Request = never, Response = unknown> {
  readonly number: number;
  /** The libibverbs call. */
  readonly name: string;
  readonly request: Struct<Request>;
  readonly response?: Struct<Response>;
  /** The caller may have room for only the start of the response. */
  readonly isGrowing?: boolean;
  run(request: Request, invocation: Invocation): Parameters<Struct<Response>['encode']>[0] | undefined;
}

export type AnyCommand = Command<unknown, unknown>;

export const command = <Request, Response>(definition: Command<Request, Response>): AnyCommand =>
  definition as AnyCommand;

/** A command that names one object, and has no response. */
export function handleCommand(
  number: number,
  name: string,
  run: (handle: number, objects: VerbsObjects) => void,
): AnyCommand {
  return command({
    number,
    name,
    request: struct({ handle: 'u32' }),
    run: ({ handle }, { objects }) => void run(handle, objects),
  });
}

/** Added to the number of a command in the extended format. */
export const EXTENDED = 0x8000_0000;

export const NOTHING = struct({});
export const HANDLE = struct({ handle: 'u32', reserved: 'u32' });
export const EVENTS_READ = struct({ count: 'u32' });
/** Where to mmap a ring. */
export const MAPPING = struct({ offset: 'u64', size: 'u32', reserved: 'u32' });
