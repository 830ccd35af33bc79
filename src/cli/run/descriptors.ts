import {
  constants,
  existsSync,
  lstatSync,
  openSync,
  readdirSync,
  readlinkSync,
  statSync,
} from 'node:fs';

/**
 * The descriptors above 2 that dasi was started with, as the rest of a `stdio` array. Node marks
 * them close-on-exec like its own, so the two are told apart by what they are. Call it before
 * anything else is opened.
 */
export function inheritedDescriptors(): (number | 'ignore')[] {
  const inherited = existsSync('/proc/self/fd') ? inheritedOnLinux() : openFiles();
  return Array.from({ length: Math.max(2, ...inherited) - 2 }, (_, at) =>
    inherited.includes(at + 3) ? at + 3 : 'ignore',
  );
}

/** Node's own are its event loops' anonymous inodes, and pipes of which it has both ends. */
function inheritedOnLinux(): number[] {
  const byTarget = new Map<string, number[]>();
  for (const fd of descriptorsOf('self')) {
    const target = targetOf('self', fd);
    if (target && !target.startsWith('anon_inode:'))
      byTarget.set(target, [...(byTarget.get(target) ?? []), fd]);
  }
  const isOwn = (target: string, [one, other, third]: number[]): boolean =>
    !!(one && other && !third) &&
    target.startsWith('pipe:') &&
    isReadable('self', one) !== isReadable('self', other) &&
    // Both ends of make's jobserver are passed down too, but then the parent has them as well.
    targetOf(process.ppid, one) !== target;
  return [...byTarget].flatMap(([target, fds]) => (isOwn(target, fds) ? [] : fds));
}

/** Without /proc, only a file is sure not to be Node's. */
function openFiles(): number[] {
  const isFile = (fd: number): boolean => {
    try {
      return statSync(`/dev/fd/${fd}`).isFile();
    } catch {
      return false;
    }
  };
  return existsSync('/dev/fd') ? readdirSync('/dev/fd').map(Number).filter(isFile) : [];
}

type Pid = number | 'self';

/** What a process has open as `fd`: a path, or a name such as `pipe:[7]`. Empty if unknown. */
export function targetOf(pid: Pid, fd: number): string {
  const link = `/proc/${pid}/fd/${fd}`;
  try {
    // A first error costs more to make than all these looks.
    return existsSync(link) ? readlinkSync(link) : '';
  } catch {
    return '';
  }
}

/** Whether dasi's parent could read stdin after dasi. When that cannot be seen, it could. */
export function isStdinShared(): boolean {
  const stdin = targetOf('self', 0);
  // Anyone can open what has a path.
  if (!stdin || stdin.startsWith('/')) return true;
  const parent = process.ppid;
  try {
    return descriptorsOf(parent).some(
      (fd) => targetOf(parent, fd) === stdin && isReadable(parent, fd),
    );
  } catch {
    return true;
  }
}

/** Opens stdin anew, with a position and flags of its own, where the system allows it. */
export function reopenStdin(flags: number = constants.O_RDONLY): number | undefined {
  try {
    return openSync('/proc/self/fd/0', flags);
  } catch {
    return undefined;
  }
}

function descriptorsOf(pid: Pid): number[] {
  return readdirSync(`/proc/${pid}/fd`).map(Number);
}

/** The link's permissions are those with which it was opened. */
function isReadable(pid: Pid, fd: number): boolean {
  return (lstatSync(`/proc/${pid}/fd/${fd}`).mode & constants.S_IRUSR) !== 0;
}
