import { VerblineError } from './errors.js';
import type { Device, DeviceOptions } from './verbs/index.js';

export async function openDevice(options: DeviceOptions = {}): Promise<Device> {
  throw new VerblineError('RDMA_UNSUPPORTED', {
    problem: `No ${options.transport ?? 'roce'} device is built in.`,
    nextStep: 'Use TCP.',
  });
}
