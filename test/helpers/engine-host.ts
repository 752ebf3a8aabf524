import { type Running, type Scope, startCli, tempDir } from './cli.ts';

/** A program that hosts the engine of `address`, so that a test can end the engine under those who joined it. */
export async function startEngineHost(scope: Scope, address: string): Promise<Running> {
  // Hooks run in order, so the server is gone before its folders are.
  scope.after(() => host.stop('SIGKILL'));
  const flags = ['--port', '0', '--tcp-port', '0', '--mount-port', '0', '--state-dir', tempDir(scope)];
  const host = startCli(scope, ['nfs', 'serve', tempDir(scope), '--address', address, ...flags]);
  await host.waitForLine(/^mount /);
  return host;
}
