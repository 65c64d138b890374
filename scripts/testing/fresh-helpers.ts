// Runs before each test file. Files that share a process share the built packages, but each gets its own copy of the
// helpers that it imports. So a helper's state starts anew, and a hook that it declares applies to every such file.
import { vi } from "vitest";

vi.resetModules();
