"""GitHub's documented rate limits, for one account."""

import time

from support.github.messages import Refused

_MINUTE, _HOUR = 60, 3600
_SECONDARY = "You have exceeded a secondary rate limit. Please wait a few minutes before you try again."


class RateLimits:
    """Every write counts as one that creates content: GitHub does not say which do."""

    def __init__(self, hourly):
        self.hourly = hourly
        self.spent = 0  # in this hour, by others
        self.refusals = 0
        self.clock = time.time
        self.requests = []  # when, and whether it wrote

    def take(self, writes):
        """Returns the headers of the reply."""
        now = self.clock()
        hour = self.requests = [each for each in self.requests if each[0] > now - _HOUR]
        minute = [wrote for at, wrote in hour if at > now - _MINUTE]
        remaining, reset = self.hourly - self.spent - len(hour), int(hour[0][0] if hour else now) + _HOUR
        headers = {"X-RateLimit-Limit": self.hourly, "X-RateLimit-Reset": reset}
        if remaining <= 0:
            self._refuse("API rate limit exceeded", headers | {"X-RateLimit-Remaining": 0})
        headers["X-RateLimit-Remaining"] = remaining - 1
        if writes and sum(wrote for _, wrote in hour) >= 500:
            self._refuse(_SECONDARY, headers)
        if (writes and sum(minute) >= 80) or len(minute) + 4 * sum(minute) >= 900:
            self._refuse(_SECONDARY, headers | {"Retry-After": _MINUTE})
        hour.append((now, writes))
        return headers

    def _refuse(self, message, headers):
        self.refusals += 1
        raise Refused(403, message, headers=headers)
