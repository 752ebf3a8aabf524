import assert from 'node:assert/strict';
import { test } from 'node:test';
import { parseNfsUrl } from '#dist/nfs/client/url.js';

test('a URL gives its host, its port and the bytes of its path', () => {
  const cases = [
    ['nfs://host', 'host', undefined, '/'],
    ['NFS://10.0.0.2:2050/a/./b/.', '10.0.0.2', 2050, '/a/./b/.'],
    ['nfs://[fd00::2]:1/a', 'fd00::2', 1, '/a'],
    ['nfs://[fe80::2%25eth0]/a', 'fe80::2%eth0', undefined, '/a'],
    ['nfs://h/a%20b%2525%FF/100%/c?d#e', 'h', undefined, '/a b%25\xff/100%/c?d#e'],
    ['nfs://h/é%C3%A9', 'h', undefined, '/\xc3\xa9\xc3\xa9'],
    [new URL('nfs://h/a b'), 'h', undefined, '/a b'],
  ];
  for (const [url, ...expected] of cases) {
    const { host, port, path } = parseNfsUrl(url);
    assert.deepEqual([host, port, path.toString('latin1')], expected);
  }
});

test('what is not an NFS URL is wrong usage', () => {
  const urls = ['h:/a', 'nfs:///a', 'nfs://h:0/a', 'nfs://h:65536/', 'nfs://fd00::2/a', 'nfs://[h]/', 'nfs://h/%00'];
  for (const url of urls) assert.throws(() => parseNfsUrl(url), { code: 'INVALID_ARGUMENT' }, url);
});
