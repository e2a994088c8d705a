import { NodeTracerProvider } from '@opentelemetry/sdk-trace-node';
import './main.mjs';

const ignore = async () => {};
const onEnd = ({ name }) => name === 'send orders' && console.log(JSON.stringify(name));
new NodeTracerProvider({
  spanProcessors: [{ onStart: ignore, onEnd, forceFlush: ignore, shutdown: ignore }],
}).register();
