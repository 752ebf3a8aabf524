// Address handles and multicast groups.
import { struct } from '../struct.js';
import { type AnyCommand, command, handleCommand } from './command.js';
import { destinationOf, gidAddress } from './route.js';

/** `ib_uverbs_ah_attr`. */
const ROUTE = struct({
  gid: 16,
  flowLabel: 'u32',
  sourceGidIndex: 'u8',
  unused: 8,
  isGlobal: 'u8',
  port: 'u8',
  reserved: 'u8',
});

function membershipCommand(number: number, name: string, change: 'attachMulticast' | 'detachMulticast'): AnyCommand {
  return command({
    number,
    name,
    request: struct({ gid: 16, handle: 'u32', unused: 4 }),
    run: ({ gid, handle }, { objects }) =>
      void objects.context[change](objects.queuePairAt(handle).qp.number, `${gidAddress(gid)}`),
  });
}

export const DATAGRAM_COMMANDS = [
  command({
    number: 5,
    name: 'ibv_create_ah',
    request: struct({ element: 'u64', domain: 'u32', reserved: 'u32', route: ROUTE }),
    response: struct({ handle: 'u32', number: 'u32', reserved: 'u32' }),
    run({ domain, route }, { objects }) {
      const handle = objects.context.createAddressHandle(domain, destinationOf(route, objects.run.engine.info));
      return { handle, number: handle };
    },
  }),
  handleCommand(8, 'ibv_destroy_ah', (handle, { context }) => context.destroyAddressHandle(handle)),
  membershipCommand(30, 'ibv_attach_mcast', 'attachMulticast'),
  membershipCommand(31, 'ibv_detach_mcast', 'detachMulticast'),
];
