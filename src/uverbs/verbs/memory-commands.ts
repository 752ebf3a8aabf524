// Protection domains, regions and windows.
import { Access } from '../../engine/rings/layout.js';
import { CommandError } from '../command-error.js';
import type { Caller, CallerMemory } from '../device-file.js';
import { type Fields, struct } from '../struct.js';
import { command, handleCommand, NOTHING } from './command.js';
import { MAX_REGION_BYTES } from './device-commands.js';
import { found } from './objects.js';

const REGISTRATION = struct({ start: 'u64', length: 'u64', address: 'u64', domain: 'u32', access: 'u32' });
const HUGE_PAGES = 1 << 7;
/** A device may ignore these, such as relaxed ordering. */
const OPTIONAL = 0x3ff0_0000;
const RIGHTS =
  Access.LOCAL_WRITE | Access.REMOTE_WRITE | Access.REMOTE_READ | Access.REMOTE_ATOMIC | Access.WINDOW_BIND;
const WHOLE_ADDRESS_SPACE = 2n ** 64n - 1n;
const PAGE_BYTES = 4096n;

function checkRegistration({ start, length, address, access }: Fields<typeof REGISTRATION>): void {
  const refuse = (problem: string): never => {
    throw new CommandError('EINVAL', problem);
  };
  const unknown = access & ~(RIGHTS | Access.ZERO_BASED | Access.ON_DEMAND | HUGE_PAGES | OPTIONAL);
  if (unknown !== 0) refuse(`The access flags 0x${(unknown >>> 0).toString(16)} are unknown.`);
  if (access & (Access.REMOTE_WRITE | Access.REMOTE_ATOMIC) && !(access & Access.LOCAL_WRITE)) {
    refuse('IBV_ACCESS_REMOTE_WRITE and IBV_ACCESS_REMOTE_ATOMIC need IBV_ACCESS_LOCAL_WRITE too.');
  }
  if (start % PAGE_BYTES !== address % PAGE_BYTES)
    refuse('The address and the iova must lie at the same offset in their pages.');
  if (length > MAX_REGION_BYTES) refuse(`The length is ${length}, and this device takes ${MAX_REGION_BYTES}.`);
}

function reach(caller: Caller, { start, length, access }: Fields<typeof REGISTRATION>): CallerMemory {
  if (access & Access.ON_DEMAND || length === 0n) return caller.follow(start);
  return caller.pin(start, Number(length), (access & (Access.LOCAL_WRITE | Access.WINDOW_BIND)) !== 0);
}

export const MEMORY_COMMANDS = [
  command({
    number: 3,
    name: 'ibv_alloc_pd',
    request: NOTHING,
    response: struct({ handle: 'u32' }),
    run: (_, { objects }) => ({ handle: objects.context.createDomain() }),
  }),
  handleCommand(4, 'ibv_dealloc_pd', (handle, { context }) => context.destroyDomain(handle)),
  command({
    number: 9,
    name: 'ibv_reg_mr',
    request: REGISTRATION,
    response: struct({ handle: 'u32', localKey: 'u32', remoteKey: 'u32' }),
    run(request, { objects, caller }) {
      const { domain, address, access } = request;
      if (access & Access.ON_DEMAND && request.start === 0n && request.length === WHOLE_ADDRESS_SPACE)
        request.length = MAX_REGION_BYTES;
      checkRegistration(request);
      const memory = reach(caller, request);
      try {
        const region = {
          domain,
          address: access & Access.ZERO_BASED ? 0n : address,
          length: Number(request.length),
          access: access & RIGHTS,
        };
        const { handle, key } = objects.context.createRegion(region, memory);
        objects.regions.set(handle, memory);
        return { handle, localKey: key, remoteKey: key };
      } catch (error) {
        memory.release();
        throw error;
      }
    },
  }),
  handleCommand(13, 'ibv_dereg_mr', (handle, { context, regions }) => {
    const memory = found(regions.get(handle), 'region');
    context.destroyGrant(handle);
    regions.delete(handle);
    memory.release();
  }),
  command({
    number: 14,
    name: 'ibv_alloc_mw',
    request: struct({ domain: 'u32', type: 'u8', reserved: 3 }),
    response: struct({ handle: 'u32', key: 'u32' }),
    run({ domain, type }, { objects }) {
      if (type !== 1 && type !== 2)
        throw new CommandError('EINVAL', `The window's type is ${type}, and must be 1 or 2.`);
      return objects.context.createWindow(domain, type);
    },
  }),
  handleCommand(16, 'ibv_dealloc_mw', (handle, { context, regions }) => {
    context.destroyGrant(found(regions.has(handle) ? undefined : handle, 'window'));
  }),
];
