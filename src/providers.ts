export { aws } from './providers/aws.ts';
export type { Classifier } from './providers/classifier.ts';
export { cosmos } from './providers/cosmos.ts';
export { google } from './providers/google.ts';
export { grpc } from './providers/grpc.ts';
export { mysql } from './providers/mysql.ts';
export { postgres } from './providers/postgres.ts';
export { stripe } from './providers/stripe.ts';
export { twilio } from './providers/twilio.ts';
