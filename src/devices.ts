// Lists and opens devices: the one place that knows them all.
import { InlineEngine } from './engine/inline-engine.js';
import { ProviderDevice } from './engine/provider/device.js';
import { describeRoceDevice } from './engine/roce/device-info.js';
import type { SharedClient } from './engine/shared/shared-client.js';
import { errorCode, invalidArgument, VerblineError } from './errors.js';
import {
  interfaceOf,
  type LinkOptions,
  linkKind,
  notLocalError,
  openLink,
  parseLocalAddress,
  privateAddress,
} from './link/open-link.js';
import { localAddresses, sourceAddressFor } from './os/interfaces.js';
import { whyNoNativeCalls } from './os/native.js';
import { systemRuntime } from './os/runtime.js';
import { noRouteError } from './verbs/explanations.js';
import type { Device, DeviceInfo, DeviceOptions } from './verbs/index.js';
import { IpAddress } from './wire/ip-address.js';

interface OpenEngine {
  readonly engine: InlineEngine;
  readonly info: DeviceInfo;
  readonly linkOptions: string;
}

/** One engine owns an address, so this thread's devices on it share that engine. */
const engines = new Map<string, Promise<OpenEngine>>();

/** A device for each of this machine's addresses, or for the one given. It opens none. */
export async function listDevices({ address }: { address?: string } = {}): Promise<DeviceInfo[]> {
  if (address === undefined)
    return localAddresses().map((local) => describeRoceDevice(parseLocalAddress(local.address)));
  const parsed = parseLocalAddress(address);
  if (interfaceOf(parsed) === undefined) throw notLocalError(parsed);
  return [describeRoceDevice(parsed)];
}

export async function openDevice(options: DeviceOptions = {}): Promise<Device> {
  const { transport = 'roce', engine: placement, pcap, faults, socketBuffer } = options;
  if (transport !== 'roce')
    throw invalidArgument('transport', `transport is ${JSON.stringify(transport)}.`, 'Choose roce.');
  if (placement !== undefined && placement !== 'inline' && placement !== 'shared') {
    throw invalidArgument('engine', `engine is ${JSON.stringify(placement)}.`, 'Choose inline or shared.');
  }
  const address = await chooseAddress(options);
  const linkOptions = { pcap, faults, socketBuffer };
  const isOurs = address === undefined || engines.has(`${address}`);
  if (placement === 'shared' || (placement === undefined && !isOurs && linkKind() === 'batched')) {
    const client = await openSharedClient(address, linkOptions);
    return new ProviderDevice(client, { ...client.info, engine: 'shared' }, systemRuntime);
  }
  // Clients of loopback peers can share one private address.
  const privateKey = options.peer === undefined ? undefined : `private ${JSON.stringify(linkOptions)}`;
  const { engine, info } = await openInlineEngine(address, linkOptions, privateKey);
  return new ProviderDevice(engine.createClient(), info, systemRuntime);
}

async function openSharedClient(address: IpAddress | undefined, options: LinkOptions): Promise<SharedClient> {
  const obstacle = whyNoNativeCalls();
  if (obstacle !== undefined) {
    throw new VerblineError('RDMA_UNSUPPORTED', {
      problem: `There is no shared engine here: ${obstacle}.`,
      nextStep: 'Use the inline engine.',
    });
  }
  const { SharedClient } = await import('./engine/shared/shared-client.js');
  return SharedClient.open(`${address ?? privateAddress(systemRuntime)}`, options);
}

/** This thread's engine on an address, or on a free 127.x one, held for the caller until its `detach`. */
export async function openInlineEngine(
  address: IpAddress | undefined,
  options: LinkOptions,
  privateKey?: string,
): Promise<OpenEngine> {
  const key = address?.toString() ?? privateKey;
  const { pcap, faults, socketBuffer } = options;
  const wanted = JSON.stringify({ pcap, faults, socketBuffer });
  for (;;) {
    const known = key === undefined ? undefined : engines.get(key);
    const open = await (known ?? startEngine(key, address, { pcap, faults, socketBuffer }));
    if (open.engine.isClosing) {
      await open.engine.closed;
    } else if (wanted !== '{}' && wanted !== open.linkOptions) {
      throw new VerblineError('RDMA_ADDRESS_IN_USE', {
        problem: `This process already has a device on ${open.info.address}, with other pcap, faults or socketBuffer options.`,
        nextStep: 'Give the same options, or use another address.',
        facts: { address: open.info.address },
      });
    } else {
      open.engine.hold();
      return open;
    }
  }
}

function startEngine(
  key: string | undefined,
  address: IpAddress | undefined,
  options: LinkOptions,
): Promise<OpenEngine> {
  const keys: string[] = [];
  const remember = (name: string): void => {
    keys.push(name);
    engines.set(name, opening);
  };
  const forget = (): void => {
    for (const name of keys) engines.delete(name);
  };
  const opening = openLink(address, options, systemRuntime).then((link) => {
    const info: DeviceInfo = { ...describeRoceDevice(link.address), engine: 'inline' };
    const engine = new InlineEngine(link, systemRuntime);
    remember(info.address);
    engine.closed.then(forget);
    return { engine, info, linkOptions: JSON.stringify(options) };
  });
  if (key !== undefined) remember(key);
  opening.catch(forget);
  return opening;
}

/** Undefined stands for any free 127.x address. */
async function chooseAddress({ address, peer }: DeviceOptions): Promise<IpAddress | undefined> {
  if (address !== undefined) return parseLocalAddress(address);
  if (peer === undefined) return undefined;
  const target = IpAddress.parse(peer);
  if (target === undefined) throw invalidArgument('peer', `peer is ${JSON.stringify(peer)}.`, 'Give an IP address.');
  // A peer on one of this machine's addresses holds the port there.
  if (target.isV4 && interfaceOf(target) !== undefined) return undefined;
  try {
    return IpAddress.parse(await sourceAddressFor(target.isV4 ? `${target}` : peer));
  } catch (error) {
    throw noRouteError('this machine', peer, errorCode(error));
  }
}
