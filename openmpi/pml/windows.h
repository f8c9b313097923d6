/* Recording the calls that synchronize a window, whichever component serves it. */
#pragma once

/* Call it before the first window is made. */
void record_windows(void);
