// MOUNT version 3 (RFC 1813, appendix I): from a path to its handle.
import { posix } from 'node:path';
import type { Program, ServerCall } from '../../rpc/index.js';
import {
  FileType,
  type Handle,
  MAX_MOUNT_PATH_BYTES,
  MOUNT_PROGRAM,
  MOUNT_VERSION,
  MountProcedure,
  NfsStatus,
  writeHandle,
} from '../protocol/index.js';
import { admit, type Export, statusOf } from './export.js';
import { type ByteString, refusal } from './file-system.js';

const AUTH_SYS = 1;
/** The list of mounts is only advice, so the oldest are dropped. This many fit in a reply. */
const MAX_MOUNTS = 200;
/** As with Linux's mountd, a directory may be mounted even if the caller could not search its parents. */
const SERVER = { uid: 0, gid: 0, groups: [] };
const { OK, PERM, NOENT, IO, ACCES, NOTDIR, INVAL, NAMETOOLONG } = NfsStatus;
const MOUNT_STATUSES: readonly NfsStatus[] = [PERM, NOENT, ACCES, NOTDIR, INVAL, NAMETOOLONG];

const namesOf = (path: ByteString) => posix.normalize(`/${path}`).split('/').filter(Boolean);
const readPath = ({ args }: ServerCall): ByteString => args.opaque(MAX_MOUNT_PATH_BYTES).toString('latin1');

export function mountProgram(exported: Export): Program {
  const { files, policy } = exported;
  const roots = exported.paths.map((path) => namesOf(Buffer.from(path).toString('latin1')));
  let mounts: { host: string; path: ByteString }[] = [];

  async function handleOf(path: ByteString): Promise<Handle> {
    const names = namesOf(path);
    const root = roots.find((prefix) => prefix.every((name, i) => name === names[i]));
    if (!root) throw refusal('ENOENT');
    let handle = files.root;
    for (const name of names.slice(root.length)) {
      const found = await files.lookUp(SERVER, handle, name);
      if (found.attributes.type !== FileType.DIR) throw refusal('ENOTDIR');
      handle = found.handle;
    }
    return handle;
  }

  function unmount(host: string, path?: ByteString): void {
    mounts = mounts.filter((mount) => mount.host !== host || (path !== undefined && mount.path !== path));
  }

  return {
    program: MOUNT_PROGRAM,
    version: MOUNT_VERSION,
    procedures: {
      async [MountProcedure.MNT](call) {
        const path = readPath(call);
        try {
          admit(exported, call);
          const handle = await handleOf(path);
          writeHandle(call.results.uint32(OK), handle).array([AUTH_SYS], (results, flavor) => results.uint32(flavor));
          unmount(call.peer.address, path);
          mounts = [...mounts, { host: call.peer.address, path }].slice(-MAX_MOUNTS);
        } catch (error) {
          const status = statusOf(exported, error);
          call.results.uint32(MOUNT_STATUSES.includes(status) ? status : IO);
        }
      },
      [MountProcedure.DUMP]({ peer, results }) {
        const shown = policy.admits(peer.address) ? mounts : [];
        results.list(shown, (_, { host, path }) => results.string(host).opaque(Buffer.from(path, 'latin1')));
      },
      [MountProcedure.UMNT]: (call) => unmount(call.peer.address, readPath(call)),
      [MountProcedure.UMNTALL]: ({ peer }) => unmount(peer.address),
      // Any host may ask, as on Linux: the answer is how a refused one learns why.
      [MountProcedure.EXPORT]({ results }) {
        results.list([exported.paths[0]], (_, path) =>
          results.string(path).list(policy.networks, (_, network) => results.string(network)),
        );
      },
    },
  };
}
