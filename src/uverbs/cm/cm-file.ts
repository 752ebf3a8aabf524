// /dev/infiniband/rdma_cm: the `write` interface of Linux's ucma. One open file is one `rdma_event_channel`.
import { CommandError } from '../command-error.js';
import type { Caller, DeviceFile, RunScope } from '../device-file.js';
import type { EventPipe } from '../event-pipe.js';
import { struct } from '../struct.js';
import { CmDevice } from './cm-device.js';
import type { CmId, IdOwner } from './cm-id.js';
import { COMMANDS } from './commands.js';
import { EventQueue } from './event-queue.js';

const HEADER = struct({ number: 'u32', inBytes: 'u16', outBytes: 'u16' });
const COMMAND_COUNT = 23;

export class CmFile implements DeviceFile, IdOwner {
  readonly device: CmDevice;
  readonly events: EventQueue;
  readonly ids = new Set<CmId>();

  constructor(
    readonly run: RunScope,
    pipe: EventPipe,
  ) {
    this.device = CmDevice.of(run.engine);
    this.events = new EventQueue(pipe);
  }

  nameOf(bytes: Buffer): string {
    const { number } = HEADER.read(bytes);
    return COMMANDS[number]?.name ?? `rdma_cm command ${number}`;
  }

  write(bytes: Buffer, caller: Caller): void {
    const { number, inBytes, outBytes } = HEADER.read(bytes);
    const command = COMMANDS[number];
    if (command === undefined) {
      throw new CommandError(number < COMMAND_COUNT ? 'ENOSYS' : 'EINVAL', 'This device does not have it.');
    }
    if (inBytes < command.request.size || HEADER.size + inBytes > bytes.length) {
      throw new CommandError('EINVAL', 'The command is too short.');
    }
    const { responseBytes = 0 } = command;
    if (outBytes < responseBytes) throw new CommandError('ENOSPC', 'The room for its response is too short.');
    const request = command.request.read(bytes, HEADER.size);
    const respond = (response: Buffer): void => caller.write(request.response!, response.subarray(0, outBytes));
    // A wild pointer must fail the command before it has changed anything.
    if (responseBytes === Uint32Array.BYTES_PER_ELEMENT) respond(Buffer.alloc(responseBytes));
    command.run(request, { file: this, caller, respond });
  }

  close(): void {
    this.events.withdraw(() => true);
    for (const id of this.ids) id.destroy();
  }
}
