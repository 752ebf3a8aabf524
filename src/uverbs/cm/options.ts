// rdma_set_option.
import { CommandError } from '../command-error.js';
import type { CmId } from './cm-id.js';

export interface Option {
  readonly bytes: number;
  set(id: CmId, value: Buffer): void;
}

const MAX_TIMEOUT_CODE = 31;
const PATH_RECORD_BYTES = 72;

const ID_OPTIONS: Option[] = [
  {
    bytes: 1,
    set(id, [trafficClass]) {
      id.trafficClass = trafficClass!;
    },
  },
  {
    bytes: 4,
    set(id, value) {
      const reuses = value.readInt32LE() !== 0;
      if (!reuses || id.state === 'listening') id.expect('new');
      id.reusesAddress = reuses;
    },
  },
  {
    bytes: 4,
    set(id, value) {
      id.expect('new', 'bound');
      id.isFamilyOnly = value.readInt32LE() !== 0;
    },
  },
  {
    bytes: 1,
    set(id, [code]) {
      if (id.isDatagram) throw new CommandError('EINVAL', 'Datagrams have no ACK timeout.');
      id.ackTimeout = Math.min(code!, MAX_TIMEOUT_CODE);
    },
  },
];

/** The path is always the host's IP route, so giving one only stands in for resolving it. */
const PATH: Option = { bytes: PATH_RECORD_BYTES, set: (id) => id.resolveRoute() };

/** By level and name. At level 0: the type of service, REUSEADDR, AFONLY and the ACK timeout. */
export const OPTIONS: (Option | undefined)[][] = [ID_OPTIONS, [undefined, PATH]];
