/* Harder conditions for the sweeps, which tests/sweep.sh sets through the environment:
 *
 *     TILEWAVE_TEST_REPEATS   further runs of each problem, which must give the same bits
 *     TILEWAVE_TEST_GUARD     bytes of poison round each buffer; 0 under a memory checker
 *     TILEWAVE_TEST_BUSY      if set, another stream keeps an NVIDIA GPU multiplying until the program ends */
#ifndef TESTS_STRESS_H
#define TESTS_STRESS_H

#include <tilewave.h>

extern int stress_repeats; /* default 1 */

/* An offline device, on which a sweep fills the kernel cache for a later one on hardware. */
bool only_compiles(const tw_device *device);

/* Call it before the first problem on a device. */
void stress_begin(tw_device *device);

#endif
