// The API behind the HTTP suite. It has a process of its own, so that its CPU time is not counted.
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';

const small = JSON.stringify({ id: 7, name: 'widget', tags: ['a', 'b'], stock: 42 });
const large = Buffer.alloc(100_000_000, 'x');

const server = createServer((request, response) => {
  request.resume().on('end', () => response.end(request.url === '/large' ? large : small));
});
server.listen(0, '127.0.0.1', () => process.send?.((server.address() as AddressInfo).port));
process.on('disconnect', () => process.exit());
