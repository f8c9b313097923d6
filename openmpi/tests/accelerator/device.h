/* The memory of a pretend accelerator: a mapping that faults when it is touched, and straight after it
 * a second one of the same pages, for the pretend driver. The variable MOCK_DEVICE gives its address. */
enum { DEVICE_BYTES = 4 << 20 };
