import { commandGroup } from '../../command.js';
import { pauseCommands } from '../pause.js';
import { activate } from './activate.js';
import { begin, conversations, end, send } from './conversations.js';
import { contract, remove, route, service, type } from './declarations.js';
import { enable, status } from './operation.js';
import { rejected } from './rejected.js';

export const broker = commandGroup({
  name: 'broker',
  describe: 'Run procedures in the background, and let services converse',
  examples: ['spoolgc broker enable', 'spoolgc broker activate rebuild_summary --max-readers 4'],
  commands: {
    Operate: [enable, status, activate, ...pauseCommands('spoolgc broker'), rejected],
    Declare: [type, contract, service, route, remove],
    'Hold conversations': [begin, send, end, conversations],
  },
});
