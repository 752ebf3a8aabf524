import type { StableMemory } from '../os/memory.js';
import type { ConnectionContext } from './connection-context.js';
import type { Context, RegionCommand } from './context.js';
import type { Notify } from './notices.js';

/** The commands whose arguments and results are plain data, wherever the engine runs. */
export type Commands = Pick<
  Context,
  | 'counters'
  | 'createDomain'
  | 'destroyDomain'
  | 'createWindow'
  | 'destroyGrant'
  | 'createCompletionQueue'
  | 'destroyCompletionQueue'
  | 'createQueuePair'
  | 'modifyQueuePair'
  | 'queryQueuePair'
  | 'destroyQueuePair'
> &
  Pick<ConnectionContext, 'listen' | 'closeListener' | 'connect' | 'accept' | 'reject' | 'disconnect'>;

/** A program's way to its engine: commands, notices and a doorbell. All work itself goes through the rings. */
export interface EngineClient {
  onNotice: Notify;
  call<Name extends keyof Commands>(
    name: Name,
    ...args: Parameters<Commands[Name]>
  ): Promise<ReturnType<Commands[Name]>>;
  createRegion(command: RegionCommand, bytes: Buffer): Promise<ReturnType<Context['createRegion']>>;
  allocate(bytes: number): Promise<StableMemory>;
  ringDoorbell(qpNumber: number): void;
  /** The program found a completion queue empty. */
  poll(): void;
  close(): Promise<void>;
}
