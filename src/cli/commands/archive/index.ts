import { commandGroup } from '../../command.js';
import { create } from './create.js';
import { find } from './find.js';
import { get } from './get.js';
import { list } from './list.js';
import { remove } from './remove.js';
import { restore } from './restore.js';
import { verify } from './verify.js';

export const archive = commandGroup({
  name: 'archive',
  describe: 'Keep messages in files after they are purged, and get them back',
  examples: [
    "spoolgc archive create audit --topic '*' --to /var/lib/spoolgc-archive/audit --keep 7y",
    `spoolgc archive find audit --filter '{"orderId": 1042}'`,
    'spoolgc archive verify /mnt/backup/audit',
  ],
  commands: {
    'Set up': [create, remove],
    'Read, with or without the store': [list, find, get, verify],
    'Bring back': [restore],
  },
});
