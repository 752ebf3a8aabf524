// How the device shows itself in /sys and /dev. native/paths.c leads programs to these files.
import type { DeviceInfo } from '../verbs/index.js';

/** The name must begin with `rxe` for libibverbs to choose that provider. */
export const DEVICE = { name: 'rxe0', index: 0, port: 1, gidSlots: 8, firmware: '0.0.0' } as const;

/** The numbers are also in native/status.c. */
export const NODES = {
  uverbs: { name: 'uverbs0', major: 231, minor: 192, abi: 2 },
  rdma_cm: { name: 'rdma_cm', major: 10, minor: 121, abi: 4 },
} as const;

/** A device node is an empty file, which the preload library knows by its mode. */
export const NODE_MODE = 0o1666;

export type TreeEntry = string | { linkTo: string } | { isNode: true };

const UVERBS_ABI = 6;
const EMPTY_GID = '0000:0000:0000:0000:0000:0000:0000:0000';

export function guidBytes(info: DeviceInfo): Buffer {
  return Buffer.from(info.guid.replaceAll(':', ''), 'hex');
}

function under(folder: string, entries: Record<string, TreeEntry>): Record<string, TreeEntry> {
  return Object.fromEntries(Object.entries(entries).map(([name, entry]) => [`${folder}/${name}`, entry]));
}

function portFiles(info: DeviceInfo): Record<string, TreeEntry> {
  const { gids, interface: name } = info.ports[0]!;
  const files: Record<string, TreeEntry> = {
    state: '4: ACTIVE',
    phys_state: '5: LinkUp',
    link_layer: 'Ethernet',
    rate: '10 Gb/sec (1X QDR)',
    cap_mask: '0x00010000',
    lid: '0x0',
    lid_mask_count: '0',
    sm_lid: '0x0',
    sm_sl: '0',
    'pkeys/0': '0xffff',
  };
  for (let slot = 0; slot < DEVICE.gidSlots; slot++) {
    files[`gids/${slot}`] = gids[slot] ?? EMPTY_GID;
    // Linux fails the read for an empty slot, which libibverbs takes for this type.
    files[`gid_attrs/types/${slot}`] = slot < gids.length ? 'RoCE v2' : 'IB/RoCE v1';
    if (slot < gids.length) files[`gid_attrs/ndevs/${slot}`] = name;
  }
  return files;
}

/** By path from the root. The layout is an adapter's: class folders link to one device, which has the interface. */
export function deviceTree(info: DeviceInfo, cpuCount: number): Record<string, TreeEntry> {
  const { uverbs, rdma_cm: cm } = NODES;
  const interfaceName = info.ports[0]!.interface;
  const device = { linkTo: '../../../verbline' };
  const cpuMask = ((1n << BigInt(cpuCount)) - 1n).toString(16).replace(/\B(?=(.{8})+$)/g, ',');
  return {
    ...under('dev/infiniband', { [uverbs.name]: { isNode: true }, [cm.name]: { isNode: true } }),
    ...under('sys/class', {
      [`infiniband/${DEVICE.name}`]: { linkTo: `../../devices/verbline/infiniband/${DEVICE.name}` },
      [`infiniband_verbs/${uverbs.name}`]: { linkTo: `../../devices/verbline/infiniband_verbs/${uverbs.name}` },
      'infiniband_verbs/abi_version': `${UVERBS_ABI}`,
      'misc/rdma_cm/abi_version': `${cm.abi}`,
      'misc/rdma_cm/dev': `${cm.major}:${cm.minor}`,
    }),
    ...under('sys/devices/verbline', {
      numa_node: '-1',
      local_cpus: cpuMask,
      local_cpulist: `0-${cpuCount - 1}`,
      [`net/${interfaceName}`]: { linkTo: `/sys/class/net/${interfaceName}` },
      ...under(`infiniband_verbs/${uverbs.name}`, {
        device,
        ibdev: DEVICE.name,
        abi_version: `${uverbs.abi}`,
        dev: `${uverbs.major}:${uverbs.minor}`,
      }),
      ...under(`infiniband/${DEVICE.name}`, {
        device,
        parent: interfaceName,
        node_type: '1: CA',
        node_desc: `Verbline on ${info.address}`,
        node_guid: info.guid,
        sys_image_guid: info.guid,
        fw_ver: DEVICE.firmware,
        ...under(`ports/${DEVICE.port}`, portFiles(info)),
      }),
    }),
  };
}
