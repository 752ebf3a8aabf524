// A handle is a format word, a file's id, and a signature that only this export's key gives.
import { createHmac, createSecretKey, type KeyObject, timingSafeEqual } from 'node:crypto';
import type { Handle } from '../../protocol/index.js';
import { refusal } from '../file-system.js';
import { FILE_ID_BYTES, type FileId } from './file-id.js';

const FORMAT = 1;
const ID_AT = 4;
const SIGNATURE_AT = ID_AT + FILE_ID_BYTES;
export const HANDLE_BYTES = SIGNATURE_AT + 16;

export class HandleSigner {
  readonly #key: KeyObject;

  constructor(key: Buffer) {
    this.#key = createSecretKey(key);
  }

  /** Stands for the file system in attributes. A device number would change between boots. */
  get fsid(): bigint {
    return createHmac('sha256', this.#key).update('fsid').digest().readBigUInt64BE();
  }

  sign(id: FileId): Handle {
    const handle = Buffer.allocUnsafe(HANDLE_BYTES);
    handle.writeUInt32BE(FORMAT);
    handle.write(id, ID_AT, 'latin1');
    handle.set(this.#signature(handle), SIGNATURE_AT);
    return handle;
  }

  verify(handle: Handle): FileId {
    if (handle.length !== HANDLE_BYTES || handle.readUInt32BE() !== FORMAT) throw refusal('EBADHANDLE');
    // An honest client gets here when the state folder was lost, and recovers only if it is told "stale".
    if (!timingSafeEqual(this.#signature(handle), handle.subarray(SIGNATURE_AT))) throw refusal('ESTALE');
    return handle.toString('latin1', ID_AT, SIGNATURE_AT);
  }

  #signature(handle: Handle): Buffer {
    const digest = createHmac('sha256', this.#key).update(handle.subarray(0, SIGNATURE_AT)).digest();
    return digest.subarray(0, HANDLE_BYTES - SIGNATURE_AT);
  }
}
