#pragma once
// bool is part of C++.
