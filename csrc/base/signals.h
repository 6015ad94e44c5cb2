// Putting off the end of the process while there are temporary files to remove.
#pragma once

// Until every hold is released, a SIGHUP, SIGINT or SIGTERM that would end the process waits, and
// then does. One that the program handles or ignores is left alone. Any thread may call these.
void nnk_hold_signals(void);
void nnk_release_signals(void);
// The signal that is waiting, or 0. Long work under a hold stops when there is one.
int nnk_waiting_signal(void);
