// Who may do what. As root the kernel judges each caller; otherwise every caller is the server's one user.
import { constants } from 'node:fs';
import { errorCode } from '../../../errors.js';
import { impersonate, processUser } from '../../../os/credentials.js';
import { fileStatus } from '../../../os/file-status.js';
import { changeMode, checkAccess, reopen } from '../../../os/files.js';
import { Access, FileType, MODE_MASK } from '../../protocol/index.js';
import { attempt, refusal, type User } from '../file-system.js';
import type { Abilities } from './abilities.js';
import type { Held } from './tree.js';

const { R_OK, W_OK, X_OK, O_RDONLY, S_IRUSR, S_IWUSR } = constants;

type Needs = readonly (readonly [access: number, rights: number])[];
const FILE_NEEDS: Needs = [
  [Access.READ, R_OK],
  [Access.MODIFY | Access.EXTEND, W_OK],
  [Access.EXECUTE, X_OK],
];
const DIRECTORY_NEEDS: Needs = [
  [Access.READ, R_OK],
  [Access.LOOKUP, X_OK],
  [Access.MODIFY | Access.EXTEND | Access.DELETE, W_OK | X_OK],
];

function modeAllows({ uid, gid, groups }: User, { status, type }: Held, rights: number): boolean {
  if (uid === 0) return !(rights & X_OK) || type === FileType.DIR || (status.mode & 0o111) !== 0;
  const shift = uid === status.uid ? 6 : gid === status.gid || groups.includes(status.gid) ? 3 : 0;
  return ((status.mode >> shift) & rights) === rights;
}

export class Rights {
  readonly #self = processUser();

  /** `modeLock` is one word that all threads share. */
  constructor(
    readonly abilities: Abilities,
    readonly modeLock: Int32Array,
  ) {}

  as<T>(user: User, work: () => T): T {
    return this.abilities.impersonation ? impersonate(this.#self, user, work) : work();
  }

  owns(user: User, file: Held): boolean {
    return this.#acting(user).uid === file.status.uid;
  }

  may(user: User, file: Held, rights: number): boolean {
    if (!this.abilities.faccessat2) return modeAllows(this.#acting(user), file, rights);
    return attempt(() => [this.as(user, () => checkAccess(file.fd, rights))]) !== undefined;
  }

  require(user: User, file: Held, rights: number): void {
    if (!this.may(user, file, rights)) throw refusal('EACCES');
  }

  /**
   * NFS has no open, so Linux's server makes two exceptions, and so does this one. An owner may always read and
   * write, since the mode may have changed after the client's open; and a program that may be run may be read.
   */
  requireData(user: User, file: Held, use: 'read' | 'write'): void {
    if (file.type !== FileType.REG) throw refusal(file.type === FileType.DIR ? 'EISDIR' : 'EINVAL');
    if (this.owns(user, file)) return;
    if (use === 'write') this.require(user, file, W_OK);
    else if (!this.may(user, file, R_OK)) this.require(user, file, X_OK);
  }

  /** Which of the `Access` bits asked for the user has. */
  granted(user: User, file: Held, asked: number): number {
    let granted = 0;
    for (const [access, rights] of file.type === FileType.DIR ? DIRECTORY_NEEDS : FILE_NEEDS) {
      if (asked & access && this.may(user, file, rights)) granted |= asked & access;
    }
    return granted;
  }

  /** Opens a regular file as the server. Without root, the owner's exception needs the mode widened for a moment. */
  openData(file: Held, flags: number): number {
    try {
      return reopen(file.fd, flags);
    } catch (error) {
      if (errorCode(error) !== 'EACCES' || file.status.uid !== this.#self.uid) throw error;
    }
    return this.#withModeLock(() => {
      const mode = fileStatus(file.fd).mode & MODE_MASK;
      changeMode(file.fd, mode | (flags === O_RDONLY ? S_IRUSR : S_IWUSR));
      try {
        return reopen(file.fd, flags);
      } finally {
        changeMode(file.fd, mode);
      }
    });
  }

  changeMode(user: User, file: Held, mode: number): void {
    const change = () => this.as(user, () => changeMode(file.fd, mode & MODE_MASK));
    if (this.#self.uid === 0) change();
    else this.#withModeLock(change);
  }

  /** So that putting a widened mode back never undoes another thread's change. */
  #withModeLock<T>(work: () => T): T {
    while (Atomics.exchange(this.modeLock, 0, 1) === 1) Atomics.wait(this.modeLock, 0, 1);
    try {
      return work();
    } finally {
      Atomics.store(this.modeLock, 0, 0);
      Atomics.notify(this.modeLock, 0, 1);
    }
  }

  #acting(user: User): User {
    return this.abilities.impersonation ? user : this.#self;
  }
}
